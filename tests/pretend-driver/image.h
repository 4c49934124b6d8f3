/* What an EGLImage points to, for the pretend driver and the pretend Jetson library. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

#define IMAGE_MEMFD "pretend-dma-buf"

typedef struct { size_t offset, pitch, row_bytes, rows; } ImagePlane;
typedef struct { int fd; unsigned count; bool is_block_linear; ImagePlane planes[3]; } Image;

/* CUeglFrame */
typedef struct {
    void *planes[3];
    unsigned width, height, depth, pitch, count, channels, is_pitched, formats[2];
} EglFrame;
