/* Contexts, and each thread's stack of them. None is ever freed, so stale handles are noticed. */
#include "driver.h"

#include <stdio.h>

enum { MAX_DEPTH = 64 };
static Context *primaries[MAX_DEVICES], *contexts;
static _Thread_local Context *stack[MAX_DEPTH];
static _Thread_local int depth;

Context *current_context(void) { return depth ? stack[depth - 1] : NULL; }

static Result check_handle(const Context *handle) {
    EACH(context, contexts) {
        if (context != handle) continue;
        if (context->alive) return SUCCESS;
        /* The real driver has freed it by now, and may corrupt the heap. */
        fputs("pretend driver: a destroyed context was used\n", stderr);
        abort();
    }
    return INVALID_CONTEXT;
}

Result check_context(const Context *context) {
    TRY(check_handle(context));
    return context->killed ? ILLEGAL_ADDRESS : SUCCESS;
}

void kill_contexts(const Context *only) {
    EACH(context, contexts) if (context->alive && (!only || context == only)) context->killed = true;
    abandon_killed_work();
}

API pretendKillContext(Context *context) {
    ENTER(NEEDS_NOTHING);
    if (context) TRY(check_handle(context));
    kill_contexts(context);
    return SUCCESS;
}

static Result push(Context *context) {
    TRY(check_handle(context));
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
    TRY(check_device(device));
    if (!primaries[device])
        primaries[device] = contexts = NEW(Context, contexts, .device = device, .alive = true, .is_primary = true);
    *context = primaries[device];
    return SUCCESS;
}

API cuCtxCreate_v2(Context **context, unsigned flags, int device) {
    ENTER(NEEDS_INIT);
    (void)flags;
    TRY(check_device(device));
    *context = contexts = NEW(Context, .next = contexts, .device = device, .alive = true);
    return push(*context);
}

API cuCtxDestroy_v2(Context *context) {
    ENTER(NEEDS_INIT);
    TRY(check_handle(context));
    REQUIRE(!context->is_primary, INVALID_CONTEXT);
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
    if (context) TRY(check_handle(context));
    if (depth > 0) depth--;
    return context ? push(context) : SUCCESS;
}

API cuCtxGetDevice(int *device) {
    ENTER(NEEDS_CONTEXT);
    *device = current_context()->device;
    return SUCCESS;
}

API cuCtxSynchronize(void) {
    ENTER(NEEDS_CONTEXT);
    return drain(current_context());
}

bool has_peer(const Context *context, const Context *peer) {
    for (int i = 0; i < MAX_PEERS; i++)
        if (context->peers[i] == peer) return true;
    return false;
}

/* The contexts of one device can reach each other's memory already. */
API cuCtxEnablePeerAccess(Context *peer, unsigned flags) {
    ENTER(NEEDS_CONTEXT);
    REQUIRE(flags == 0, INVALID_VALUE);
    TRY(check_context(peer));
    Context *context = current_context();
    if (peer->device == context->device) return SUCCESS;
    REQUIRE(are_peers(context->device, peer->device), PEER_ACCESS_UNSUPPORTED);
    REQUIRE(!has_peer(context, peer), PEER_ACCESS_ALREADY_ENABLED);
    for (int i = 0; i < MAX_PEERS; i++) {
        if (context->peers[i] && context->peers[i]->alive) continue;
        context->peers[i] = peer;
        return SUCCESS;
    }
    return OUT_OF_MEMORY;
}

API cuThreadExchangeStreamCaptureMode(int *mode) {
    static _Thread_local int thread_mode;
    ENTER(NEEDS_INIT);
    int previous = thread_mode;
    thread_mode = *mode;
    *mode = previous;
    return SUCCESS;
}
