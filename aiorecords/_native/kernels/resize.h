/* Bilinear resizing of 8-bit images, sampled at pixel centres and without antialiasing, as tf.image.resize does. */
#ifndef AR_RESIZE_H
#define AR_RESIZE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define AR_MAX_CHANNELS 4
#define AR_MAX_IMAGE_SIDE (1 << 24)

typedef struct {
    uint8_t *pixels;
    size_t height, width; /* from 1 to AR_MAX_IMAGE_SIDE */
} ar_image;

/* False if memory ran out. */
bool ar_resize(ar_image from, ar_image to, size_t channels);

#endif
