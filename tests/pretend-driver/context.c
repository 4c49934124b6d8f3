/* Contexts, and each thread's stack of them. None is ever freed, so stale handles are noticed. */
#include "driver.h"

#include <stdio.h>

enum { MAX_DEPTH = 64 };
static Context primary, *contexts = &primary;
static _Thread_local Context *stack[MAX_DEPTH];
static _Thread_local int depth;

Context *current_context(void) { return depth ? stack[depth - 1] : NULL; }

Result check_context(const Context *handle) {
    EACH(context, contexts) {
        if (context != handle) continue;
        if (context->alive) return SUCCESS;
        /* The real driver has freed it by now, and may corrupt the heap. */
        fputs("pretend driver: a destroyed context was used\n", stderr);
        abort();
    }
    return INVALID_CONTEXT;
}

static Result push(Context *context) {
    TRY(check_context(context));
    REQUIRE(depth < MAX_DEPTH, OUT_OF_MEMORY);
    stack[depth++] = context;
    return SUCCESS;
}

static void destroy(Context *context) {
    drain(context);
    context->alive = false;
    close_streams(context);
    free_ranges(context);
}

API cuDevicePrimaryCtxRetain(Context **context, int device) {
    ENTER(NEEDS_INIT);
    REQUIRE(device == 0, INVALID_DEVICE);
    primary.alive = true;
    *context = &primary;
    return SUCCESS;
}

API cuCtxCreate_v2(Context **context, unsigned flags, int device) {
    ENTER(NEEDS_INIT);
    (void)flags;
    REQUIRE(device == 0, INVALID_DEVICE);
    *context = contexts = NEW(Context, .next = contexts, .alive = true);
    return push(*context);
}

API cuCtxDestroy_v2(Context *context) {
    ENTER(NEEDS_INIT);
    TRY(check_context(context));
    REQUIRE(context != &primary, INVALID_CONTEXT);
    destroy(context);
    if (current_context() == context) depth--;
    return SUCCESS;
}

API cuCtxPushCurrent_v2(Context *context) {
    ENTER(NEEDS_INIT);
    return push(context);
}

API cuCtxPopCurrent_v2(Context **context) {
    ENTER(NEEDS_INIT);
    REQUIRE(depth > 0, INVALID_CONTEXT);
    if (context) *context = current_context();
    depth--;
    return SUCCESS;
}

API cuCtxGetCurrent(Context **context) {
    ENTER(NEEDS_INIT);
    *context = current_context();
    return SUCCESS;
}

API cuCtxSetCurrent(Context *context) {
    ENTER(NEEDS_INIT);
    if (context) TRY(check_context(context));
    if (depth > 0) depth--;
    return context ? push(context) : SUCCESS;
}

API cuCtxGetDevice(int *device) {
    ENTER(NEEDS_CONTEXT);
    *device = 0;
    return SUCCESS;
}

API cuCtxSynchronize(void) {
    ENTER(NEEDS_CONTEXT);
    drain(current_context());
    return SUCCESS;
}

/* Every context can reach all memory already. */
API cuCtxEnablePeerAccess(Context *peer, unsigned flags) {
    ENTER(NEEDS_CONTEXT);
    REQUIRE(flags == 0, INVALID_VALUE);
    return check_context(peer);
}

API cuThreadExchangeStreamCaptureMode(int *mode) {
    static _Thread_local int thread_mode;
    ENTER(NEEDS_INIT);
    int previous = thread_mode;
    thread_mode = *mode;
    *mode = previous;
    return SUCCESS;
}
