"""A bar for each local workload: its speed as a multiple of tf.data's, with the range of its runs."""

import math
from xml.sax.saxutils import escape

ROWS = ("tabular", "tabular-shuffle", "tabular-gzip", "mnist", "tokens", "jpeg", "jpeg-decode", "csv")
WIDTH, LEFT, RIGHT, TOP, PITCH = 760, 250, 60, 44, 28


def draw(report):
    """The chart as SVG, or None unless every one of its rows was measured beside its peer."""
    rows = [report["rows"].get(name, {}) for name in ROWS]
    if not all("score" in row.get("measures", [{}])[0] for row in rows):
        return None
    scale = (WIDTH - LEFT - RIGHT) / math.ceil(max(row["measures"][0]["highest"] for row in rows))
    bottom = TOP + PITCH * len(rows)
    title = f"Records per second as a multiple of tf.data's, on {report['machine']['cores']} cores"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 28}" '
        'font-family="sans-serif" font-size="13" fill="#222">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        f'<text x="{LEFT}" y="24" font-weight="bold">{escape(title)}</text>',
    ]
    for number, row in enumerate(rows):
        measure, y = row["measures"][0], TOP + PITCH * number + PITCH // 2
        low, high = (LEFT + scale * measure[key] for key in ("lowest", "highest"))
        parts += [
            f'<text x="{LEFT - 8}" y="{y + 4}" text-anchor="end">{escape(row["title"])}</text>',
            f'<rect x="{LEFT}" y="{y - 9}" width="{scale * measure["score"]:.1f}" height="18" fill="#5b9bd5"/>',
            f'<path d="M{low:.1f} {y}H{high:.1f}" stroke="#222"/>',
            f'<text x="{high + 6:.1f}" y="{y + 4}">{measure["score"]:.1f}×</text>',
        ]
    parts += [
        f'<path d="M{LEFT + scale:.1f} {TOP - 4}V{bottom + 4}" stroke="#c00" stroke-dasharray="3"/>',
        f'<text x="{LEFT + scale:.1f}" y="{bottom + 20}" text-anchor="middle" fill="#c00">tf.data</text>',
        "</svg>\n",
    ]
    return "\n".join(parts)
