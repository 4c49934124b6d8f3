/* Work that touches memory: copies, fills, and words written by a stream. Addresses
 * are checked on submission, so a bad one fails the call and leaves the context usable. */
#include "driver.h"
#include <stdatomic.h>
#include <unistd.h>

typedef struct { size_t x, y; int type; char *host, *device; void *array; size_t pitch; } Side;
typedef struct { Side from, to; size_t width, height; } Copy2D; /* CUDA_MEMCPY2D */

typedef struct { char *bytes; size_t pitch; bool on_device, pageable, is_remote; } Place;
typedef struct { Place from, to; size_t width, height; uint32_t value; } Job;

static Side linear(int type, char *pointer) { return (Side){.type = type, .host = pointer, .device = pointer}; }

static Result locate(Place *place, Side side, size_t width, size_t height, int access) {
    if (side.type == ARRAY) {
        TRY(locate_array(&side.device, &side.pitch, side.array, width, height));
        side.type = DEVICE;
    }
    char *base = side.type == HOST ? side.host : side.device;
    size_t span;
    REQUIRE(base && (side.type == HOST || side.type == DEVICE || side.type == UNIFIED), INVALID_VALUE);
    REQUIRE(height == 1 || side.pitch >= side.x + width, INVALID_VALUE);
    REQUIRE(!__builtin_mul_overflow(height - 1, side.pitch, &span), INVALID_VALUE);
    REQUIRE(!__builtin_add_overflow(span, width, &span), INVALID_VALUE);
    char *start = base + side.y * side.pitch + side.x;
    Range *range = find_range(ON_DEVICE | ON_HOST, start, 1);
    if (!range) {
        REQUIRE(side.type != DEVICE && !find_range(ON_DEVICE | RESERVED, base, 1), INVALID_VALUE);
        *place = (Place){start, side.pitch, .pageable = true};
        return SUCCESS;
    }
    REQUIRE(contains(range, start, span) && (access_of(current_context(), range) & access) == access, INVALID_VALUE);
    REQUIRE(side.type != HOST || (range->kind & ON_HOST), INVALID_VALUE);
    *place = (Place){range->bytes + (start - range->base), side.pitch, .on_device = range->kind & ON_DEVICE};
    place->is_remote = place->on_device && range->backing->device != current_context()->device;
    return SUCCESS;
}

static Result submit_job(Stream *stream, void (*function)(void *), Job job, bool wait) {
    return submit(stream, function, &job, sizeof job, wait);
}

static void run_copy(void *data) {
    Job *job = data;
    for (size_t row = 0; row < job->height; row++)
        memmove(job->to.bytes + row * job->to.pitch, job->from.bytes + row * job->from.pitch, job->width);
    if (job->from.is_remote && peer_copies_corrupt()) job->to.bytes[job->width / 2] ^= 1;
}

/* As in CUDA, a copy within the device never waits, and one with pageable memory always does. */
static Result copy(Copy2D shape, Stream *stream, bool async) {
    Job job = {.width = shape.width, .height = shape.height};
    if (job.width == 0 || job.height == 0) return SUCCESS;
    TRY(locate(&job.from, shape.from, job.width, job.height, READ));
    TRY(locate(&job.to, shape.to, job.width, job.height, READ_WRITE));
    int device_sides = job.from.on_device + job.to.on_device;
    bool wait = job.from.pageable || job.to.pageable || device_sides == 0 || (device_sides == 1 && !async);
    return submit_job(stream, run_copy, job, wait);
}

API cuMemcpy2D_v2(const Copy2D *shape) {
    ENTER(NEEDS_CONTEXT);
    return copy(*shape, NULL, false);
}

API cuMemcpy2DAsync_v2(const Copy2D *shape, Stream *stream) {
    ENTER(NEEDS_CONTEXT);
    return copy(*shape, stream, true);
}

typedef struct {
    size_t x, y, z, level;
    int type;
    char *host, *device;
    void *array;
    Context *context;
    size_t pitch, height;
} PeerSide;
typedef struct { PeerSide from, to; size_t width, height, depth; } PeerCopy; /* CUDA_MEMCPY3D_PEER */

static Result peer_side(Side *side, PeerSide given) {
    TRY(check_context(given.context));
    Range *range = find_range(ON_DEVICE, given.device, 1);
    REQUIRE(given.type == DEVICE && range && range->backing->device == given.context->device, INVALID_VALUE);
    *side = (Side){given.x, given.y, DEVICE, .device = given.device, .pitch = given.pitch};
    return SUCCESS;
}

/* CUDA would go through the host where there is no access. This refuses, so that a test can tell. */
static Result copy_peer(PeerCopy given, Stream *stream) {
    Copy2D shape = {.width = given.width, .height = given.height};
    REQUIRE(given.depth == 1, INVALID_VALUE);
    TRY(peer_side(&shape.from, given.from));
    TRY(peer_side(&shape.to, given.to));
    return copy(shape, stream, true);
}

API cuMemcpy3DPeerAsync(const PeerCopy *shape, Stream *stream) {
    ENTER(NEEDS_CONTEXT);
    return copy_peer(*shape, stream);
}

API cuMemcpyPeerAsync(char *to, Context *target, char *from, Context *source, size_t size, Stream *stream) {
    ENTER(NEEDS_CONTEXT);
    PeerSide sides[] = {{.type = DEVICE, .device = from, .context = source},
                        {.type = DEVICE, .device = to, .context = target}};
    return copy_peer((PeerCopy){sides[0], sides[1], size, 1, 1}, stream);
}

#define LINEAR_COPIES(name, async_name, from_type, to_type)                                        \
    API name(char *to, char *from, size_t size) {                                                  \
        ENTER(NEEDS_CONTEXT);                                                                      \
        return copy((Copy2D){linear(from_type, from), linear(to_type, to), size, 1}, NULL, false); \
    }                                                                                              \
    API async_name(char *to, char *from, size_t size, Stream *stream) {                            \
        ENTER(NEEDS_CONTEXT);                                                                      \
        return copy((Copy2D){linear(from_type, from), linear(to_type, to), size, 1}, stream, true);\
    }
LINEAR_COPIES(cuMemcpy, cuMemcpyAsync, UNIFIED, UNIFIED)
LINEAR_COPIES(cuMemcpyHtoD_v2, cuMemcpyHtoDAsync_v2, HOST, DEVICE)
LINEAR_COPIES(cuMemcpyDtoH_v2, cuMemcpyDtoHAsync_v2, DEVICE, HOST)
LINEAR_COPIES(cuMemcpyDtoD_v2, cuMemcpyDtoDAsync_v2, DEVICE, DEVICE)

/* Repeats the four bytes of the value. */
static void run_fill(void *data) {
    Job *job = data;
    for (size_t i = 0; i < job->width; i++) job->to.bytes[i] = (char)(job->value >> i % 4 * 8);
}

static Result fill(char *pointer, uint32_t value, size_t count, size_t unit, Stream *stream, bool async) {
    Job job = {.width = count * unit, .value = unit == 1 ? value * 0x01010101u : value};
    if (count == 0) return SUCCESS;
    REQUIRE((uintptr_t)pointer % unit == 0, INVALID_VALUE);
    TRY(locate(&job.to, linear(DEVICE, pointer), job.width, 1, READ_WRITE));
    return submit_job(stream, run_fill, job, !async && !job.to.on_device);
}

#define FILLS(name, async_name, type)                                                              \
    API name(char *pointer, type value, size_t count) {                                            \
        ENTER(NEEDS_CONTEXT);                                                                      \
        return fill(pointer, value, count, sizeof value, NULL, false);                             \
    }                                                                                              \
    API async_name(char *pointer, type value, size_t count, Stream *stream) {                      \
        ENTER(NEEDS_CONTEXT);                                                                      \
        return fill(pointer, value, count, sizeof value, stream, true);                            \
    }
FILLS(cuMemsetD8_v2, cuMemsetD8Async, uint8_t)
FILLS(cuMemsetD32_v2, cuMemsetD32Async, uint32_t)

static void run_write(void *data) {
    Job *job = data;
    atomic_store((_Atomic uint32_t *)job->to.bytes, job->value);
}

static void run_wait(void *data) {
    Job *job = data;
    while ((int32_t)(atomic_load((_Atomic uint32_t *)job->to.bytes) - job->value) < 0) usleep(50);
}

API cuStreamWaitValue32_v2(Stream *stream, char *pointer, uint32_t value, unsigned flags) {
    ENTER(NEEDS_CONTEXT);
    Job job = {.value = value};
    REQUIRE((uintptr_t)pointer % 4 == 0 && flags == 0, INVALID_VALUE);
    TRY(locate(&job.to, linear(DEVICE, pointer), 4, 1, READ));
    return submit_job(stream, run_wait, job, false);
}

API cuStreamWriteValue32_v2(Stream *stream, char *pointer, uint32_t value, unsigned flags) {
    ENTER(NEEDS_CONTEXT);
    Job job = {.value = value};
    REQUIRE((uintptr_t)pointer % 4 == 0 && flags <= 1, INVALID_VALUE);
    TRY(locate(&job.to, linear(DEVICE, pointer), 4, 1, READ_WRITE));
    TRY(submit_job(stream, run_write, job, false));
#ifdef _WIN32
    hold_last_work();
#endif
    return SUCCESS;
}
