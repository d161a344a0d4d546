/* core.survey_examples: every feature of some records, grouped by name and kind. */
#include "kernels/parse/survey.h"

#include "binding/outputs.h"

#define UNLOCKED_ROWS 16 /* Fewer are not worth the wait to get the GIL back. */

enum { KEY, IN_LISTS, KIND, ROWS, SPLITS, VALUES, SKEW };

/* A block with `size` bytes of room after its first `skew`. */
static PyObject *new_array(size_t size, size_t skew, void **data) {
    PyObject *block = PyErr_Occurred() ? NULL : ar_new_block(skew + size, data);
    *data = block ? (uint8_t *)*data + skew : NULL;
    return block;
}

/* Makes room for a group's outputs, and returns the list that describes it. */
static PyObject *new_group(ar_name *name, int kind, size_t place) {
    ar_group *group = &name->groups[kind];
    size_t row_bytes = group->sighting_count * sizeof(int64_t), skew = ar_skew(row_bytes, place);
    void *rows, *splits, *values;
    PyObject *row_block = new_array(row_bytes, skew, &rows);
    PyObject *split_block = new_array(row_bytes + sizeof(int64_t), skew, &splits);
    PyObject *value_block = new_array(group->value_count * ar_item_bytes((ar_kind)kind), skew, &values);
    group->rows = rows;
    group->splits = splits;
    group->values = values;
    if (splits) group->splits[0] = 0;
    return Py_BuildValue("[y#iiNNNn]", name->key.text.data, (Py_ssize_t)name->key.text.size, (int)name->in_lists, kind,
                         row_block, split_block, value_block, (Py_ssize_t)skew);
}

static bool add_groups(ar_survey *survey, PyObject *groups) {
    for (size_t i = 0; i < survey->name_count; i++)
        for (int kind = 0; kind < AR_GROUP_COUNT; kind++) {
            ar_name *name = &survey->names[i];
            if (!name->groups[kind].sighting_count) continue;
            PyObject *group = new_group(name, kind, (size_t)PyList_Size(groups));
            bool ok = group && PyList_Append(groups, group) == 0;
            Py_XDECREF(group);
            if (!ok) return false;
        }
    return true;
}

/* Replaces the spans of each bytes group with a list. It walks the groups in the order of add_groups. */
static bool make_strings(const ar_survey *survey, PyObject *groups) {
    ar_late_copies late = {0};
    Py_ssize_t place = 0;
    bool ok = true;
    for (size_t i = 0; ok && i < survey->name_count; i++)
        for (int kind = 0; ok && kind < AR_GROUP_COUNT; kind++) {
            const ar_group *group = &survey->names[i].groups[kind];
            place += group->sighting_count != 0;
            if (!group->sighting_count || kind != AR_BYTES) continue;
            PyObject *strings = ar_new_strings((const ar_span *)group->values, group->value_count, NULL, &late);
            ok = strings && PyList_SetItem(PyList_GetItem(groups, place - 1), VALUES, strings) == 0;
        }
    ar_finish_copies(&late, ok);
    return ok;
}

static PyObject *survey_examples(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *buffers, *table, *result = NULL;
    int with_lists;
    ar_records records;
    ar_survey survey = {0};
    if (!PyArg_ParseTuple(args, "OOp", &buffers, &table, &with_lists) || !ar_open_records(buffers, table, &records)) return NULL;
    PyThreadState *thread = records.count >= UNLOCKED_ROWS ? PyEval_SaveThread() : NULL;
    ar_survey_records(&survey, records.spans, records.count, with_lists);
    ar_restore_gil(thread);
    PyObject *groups = survey.out_of_memory ? PyErr_NoMemory() : PyList_New(0);
    if (groups && add_groups(&survey, groups)) {
        thread = records.count >= UNLOCKED_ROWS ? PyEval_SaveThread() : NULL;
        ar_survey_copy(&survey);
        ar_restore_gil(thread);
        if (make_strings(&survey, groups)) result = Py_BuildValue("On", groups, (Py_ssize_t)survey.row_count);
    }
    Py_XDECREF(groups);
    ar_survey_free(&survey);
    ar_close_records(&records);
    return result;
}

static PyMethodDef functions[] = {
    {"survey_examples", survey_examples, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

int ar_add_survey(PyObject *module) { return PyModule_AddFunctions(module, functions); }
