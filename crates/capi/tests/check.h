// What the test programs share. programs.rs runs each case as `PROGRAM CASE ADDRESS`.
#pragma once

#define _GNU_SOURCE
#include <cudaipc.h>
#include <dlfcn.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(condition)                                                                           \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "line %d: %s\n%s\n", __LINE__, #condition, cudaipc_last_error());      \
            exit(1);                                                                               \
        }                                                                                          \
    } while (0)
#define OK(call) CHECK((call) == CUDAIPC_OK)
#define FAILS(call, status, words) CHECK((call) == (status) && strstr(cudaipc_last_error(), words))
#define INVALID(call, words) FAILS(call, CUDAIPC_ERROR_INVALID, words)
#define SAME_ID(a, b) (!memcmp(&(a), &(b), sizeof(cudaipc_frame_id)))
#define UNTIL(condition) for (int ms = 0; !(condition); usleep(1000)) CHECK(++ms < PATIENCE)
#define CASE(name) if (argc == 3 && !strcmp(argv[1], #name)) return address = argv[2], name(), 0

enum { PATIENCE = 30000 };
const char *address;
cudaipc_publisher *publisher;
cudaipc_subscriber *subscriber;
const cudaipc_frame *frame;
cudaipc_loan *loan;
static const cudaipc_format gray = {
    .size = sizeof gray, .pixel_format = "GRAY8", .width = 4, .height = 2};

static inline void open_both(void) {
    OK(cudaipc_publisher_new(address, NULL, &publisher));
    OK(cudaipc_subscriber_new(address, NULL, &subscriber));
}

static inline cudaipc_status send_gray(const cudaipc_value *meta) {
    cudaipc_plane plane = {.data = "abcdefgh"};
    cudaipc_frame_options options = {.size = sizeof options, .metas = meta, .meta_count = !!meta};
    return cudaipc_publisher_send(publisher, &gray, CUDAIPC_LOCATION_HOST, &plane, 1, &options);
}

// Another address of this case's own. It lasts until the next call.
static inline const char *numbered(int number) {
    static char text[200];
    snprintf(text, sizeof text, "%s%d", address, number);
    return text;
}

static inline cudaipc_publisher_stats published(void) {
    cudaipc_publisher_stats stats = {.size = sizeof stats};
    OK(cudaipc_publisher_get_stats(publisher, &stats));
    return stats;
}

static inline cudaipc_subscriber_stats received(void) {
    cudaipc_subscriber_stats stats = {.size = sizeof stats};
    OK(cudaipc_subscriber_get_stats(subscriber, &stats));
    return stats;
}

// Makes the subscriber, and has the publisher take it on before any frame.
static inline void join(const cudaipc_subscriber_options *options) {
    OK(cudaipc_subscriber_new(address, options, &subscriber));
    UNTIL(cudaipc_subscriber_next(subscriber, 0, &frame) == CUDAIPC_TIMEOUT && received().connections);
}

// Waits for a frame, which is also left in `frame`.
static inline const cudaipc_frame *next_from(cudaipc_subscriber *source) {
    OK(cudaipc_subscriber_next(source, PATIENCE, &frame));
    return frame;
}

// A region of interest. It lasts until the next call.
static inline const cudaipc_value *region(int x, int y, int width, int height) {
    static cudaipc_value box[] = {{.name = "x"}, {.name = "y"}, {.name = "width"}, {.name = "height"}};
    static const cudaipc_value meta = {"region-of-interest", CUDAIPC_VALUE_MAP, .items = box, .length = 4};
    const int numbers[] = {x, y, width, height};
    for (int i = 0; i < 4; i++) box[i].type = CUDAIPC_VALUE_INT, box[i].integer = numbers[i];
    return &meta;
}

// One side of the box in one of a frame's metas.
static inline double side(const cudaipc_frame *of, size_t meta, const char *name) {
    CHECK(meta < of->meta_count && cudaipc_value_find(&of->metas[meta], name));
    return cudaipc_value_find(&of->metas[meta], name)->number;
}

// Calls the pretend driver by name.
#define CUDA(name, ...)                                                                            \
    CHECK(!((int (*)())dlsym(dlopen("libcuda.so.1", RTLD_NOW), #name))(__VA_ARGS__))

void *context, *stream;

static inline void open_gpu(void) {
    CUDA(cuInit, 0);
    CUDA(cuDevicePrimaryCtxRetain, &context, 0);
    CUDA(cuCtxPushCurrent_v2, context);
    CUDA(cuStreamCreate, &stream, 1);
}

// A publisher's first loan waits for the GPU, so it is made before any work is held up.
static inline void open_gpu_publisher(void) {
    open_gpu();
    OK(cudaipc_publisher_new(address, NULL, &publisher));
    OK(cudaipc_publisher_loan(publisher, &gray, CUDAIPC_LOCATION_GPU, &loan));
    cudaipc_loan_discard(loan);
}

static inline void pass(void *gate) {
    while (sem_wait(gate)) {}
}

// Holds up the stream's later work until the gate is posted.
static inline void block(sem_t *gate) {
    CHECK(!sem_init(gate, 0, 0));
    CUDA(cuLaunchHostFunc, stream, pass, gate);
}

static inline cudaipc_status publish_on_gpu(const cudaipc_value *meta) {
    cudaipc_frame_options options = {
        .size = sizeof options, .stream = stream, .metas = meta, .meta_count = !!meta};
    OK(cudaipc_publisher_loan(publisher, &gray, CUDAIPC_LOCATION_GPU, &loan));
    return cudaipc_publisher_publish(publisher, loan, &options);
}
