/* Streams and events. All unfinished work is in one list, numbered in order of submission. Each
 * stream's thread runs its own work once nothing earlier that it must follow is left. */
#include "driver.h"

typedef enum { BLOCKING, NON_BLOCKING, NULL_STREAM, WHOLE_CONTEXT, BARRIER } Scope;

/* A point in a stream, or in a whole context. It stays valid after either is destroyed. */
typedef struct { Context *context; uint64_t stream_id, ticket; Scope scope; } Mark;

typedef struct Work {
    struct Work *next;
    Mark at, after;
    void (*function)(void *);
    void *data;
    bool is_callback, is_running, is_held;
} Work;
typedef struct Event { struct Event *next; Context *context; Mark mark; } Event;
struct Stream { Stream *next; Context *context; uint64_t id; Scope scope; bool closed; };

static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static uint64_t last_ticket, last_stream_id;
static Work *unfinished;
static Stream *streams;
static Event *events;

static bool follows(Mark late, Mark early) {
    if (late.context != early.context || late.ticket <= early.ticket) return false;
    return late.stream_id == early.stream_id || late.scope == WHOLE_CONTEXT || early.scope == BARRIER ||
           (late.scope == NULL_STREAM && early.scope == BLOCKING) ||
           (late.scope == BLOCKING && early.scope == NULL_STREAM);
}

static bool reached(Mark mark) {
    EACH(work, unfinished) if (follows(mark, work->at)) return false;
    return true;
}

/* Asking about work sends the GPU what has been held back of it. */
static bool query(Mark mark) {
    EACH(work, unfinished) {
        bool is_needed = follows(mark, work->at) || (mark.context == work->at.context && !reached(mark));
        if (work->is_held && is_needed) {
            work->is_held = false;
            pthread_cond_broadcast(&changed);
        }
    }
    return reached(mark);
}

void hold_last_work(void) { unfinished->is_held = true; }

static Result wait_for(Mark mark) {
    while (!(mark.context && mark.context->killed)) {
        if (query(mark)) return SUCCESS;
        pthread_cond_wait(&changed, &lock);
    }
    return ILLEGAL_ADDRESS;
}

static bool is_killed_work_writing(void) {
    EACH(work, unfinished) if (work->at.context->killed && work->is_running && !work->is_callback) return true;
    return false;
}

/* Ends the waits in killed contexts. Once this returns, their work changes no more memory. */
void abandon_killed_work(void) {
    pthread_cond_broadcast(&changed);
    while (is_killed_work_writing()) pthread_cond_wait(&changed, &lock);
}

uint64_t count_streams_and_events(void) {
    uint64_t count = 0;
    EACH(stream, streams) count += !stream->closed && stream->scope != NULL_STREAM;
    EACH(event, events) count++;
    return count;
}

/* Only work queued on a blocking stream follows the null stream; an empty one is idle. */
static Mark end_of_stream(const Stream *stream) {
    Scope scope = stream->scope == BLOCKING ? NON_BLOCKING : stream->scope;
    return (Mark){stream->context, stream->id, ++last_ticket, scope};
}

static Mark end_of_context(Context *context) { return (Mark){context, 0, ++last_ticket, WHOLE_CONTEXT}; }

Result drain(Context *context) { return wait_for(end_of_context(context)); }

static Work *oldest_work(const Stream *stream) {
    Work *oldest = NULL;
    EACH(work, unfinished) if (work->at.stream_id == stream->id) oldest = work;
    return oldest;
}

static void *run_stream(void *data) {
    Stream *stream = data;
    pthread_mutex_lock(&lock);
    for (Work *work; (work = oldest_work(stream)) || !stream->closed;) {
        if (!work || work->is_held || !reached(work->at) || !reached(work->after)) {
            pthread_cond_wait(&changed, &lock);
            continue;
        }
        work->is_running = work->function && !stream->context->killed;
        pthread_mutex_unlock(&lock);
        if (work->is_running) work->function(work->data);
        pthread_mutex_lock(&lock);
        UNLINK(work, unfinished);
        if (!work->is_callback) free(work->data);
        free(work);
        pthread_cond_broadcast(&changed);
    }
    UNLINK(stream, streams);
    free(stream);
    pthread_mutex_unlock(&lock);
    return NULL;
}

static Result open_stream(Stream **opened, Scope scope) {
    pthread_t thread;
    Stream *stream = NEW(Stream, streams, current_context(), ++last_stream_id, scope, false);
    if (pthread_create(&thread, NULL, run_stream, stream)) {
        free(stream);
        return OUT_OF_MEMORY;
    }
    pthread_detach(thread);
    *opened = streams = stream;
    return SUCCESS;
}

void close_streams(Context *context) {
    EACH(stream, streams) if (stream->context == context) stream->closed = true;
    context->null_stream = NULL;
    pthread_cond_broadcast(&changed);
}

/* Checks a handle, and replaces the special ones (0, 1 and 2) with the null stream. */
static Result resolve(Stream **handle) {
    if ((uintptr_t)*handle <= 2) {
        Context *context = current_context();
        TRY(check_context(context));
        if (!context->null_stream) TRY(open_stream(&context->null_stream, NULL_STREAM));
        *handle = context->null_stream;
    }
    EACH(stream, streams) if (stream == *handle && !stream->closed) return check_context(stream->context);
    return INVALID_HANDLE;
}

static void enqueue(const Stream *stream, Work work) {
    work.at = (Mark){stream->context, stream->id, ++last_ticket, stream->scope};
    work.next = unfinished;
    unfinished = duplicate(&work, sizeof work);
    pthread_cond_broadcast(&changed);
}

Result submit(Stream *stream, void (*function)(void *), const void *data, size_t size, bool wait) {
    TRY(resolve(&stream));
    enqueue(stream, (Work){.function = function, .data = duplicate(data, size)});
    return wait ? wait_for(end_of_stream(stream)) : SUCCESS;
}

static Result check_event(const Event *handle) {
    EACH(event, events) if (event == handle) return check_context(event->context);
    return INVALID_HANDLE;
}

API cuStreamCreate(Stream **stream, unsigned flags) {
    ENTER(NEEDS_CONTEXT);
    return open_stream(stream, flags & 1 ? NON_BLOCKING : BLOCKING);
}

API cuStreamDestroy_v2(Stream *stream) {
    ENTER(NEEDS_INIT);
    TRY(resolve(&stream));
    REQUIRE(stream->scope != NULL_STREAM, INVALID_HANDLE);
    stream->closed = true;
    pthread_cond_broadcast(&changed);
    return SUCCESS;
}
ALIAS(cuStreamDestroy, cuStreamDestroy_v2);

API cuStreamQuery(Stream *stream) {
    ENTER(NEEDS_INIT);
    TRY(resolve(&stream));
    return query(end_of_stream(stream)) ? SUCCESS : NOT_READY;
}

API cuStreamSynchronize(Stream *stream) {
    ENTER(NEEDS_INIT);
    TRY(resolve(&stream));
    return wait_for(end_of_stream(stream));
}

API cuStreamWaitEvent(Stream *stream, Event *event, unsigned flags) {
    ENTER(NEEDS_INIT);
    (void)flags;
    TRY(resolve(&stream));
    TRY(check_event(event));
    enqueue(stream, (Work){.after = event->mark});
    return SUCCESS;
}

API cuLaunchHostFunc(Stream *stream, void (*function)(void *), void *data) {
    ENTER(NEEDS_INIT);
    TRY(resolve(&stream));
    enqueue(stream, (Work){.function = function, .data = data, .is_callback = true});
    return SUCCESS;
}

API cuEventCreate(Event **event, unsigned flags) {
    ENTER(NEEDS_CONTEXT);
    (void)flags;
    *event = events = NEW(Event, .next = events, .context = current_context());
    return SUCCESS;
}

API cuEventDestroy_v2(Event *event) {
    ENTER(NEEDS_INIT);
    TRY(check_event(event));
    UNLINK(event, events);
    free(event);
    return SUCCESS;
}

API cuEventRecord(Event *event, Stream *stream) {
    ENTER(NEEDS_INIT);
    TRY(resolve(&stream));
    TRY(check_event(event));
    REQUIRE(event->context == stream->context, INVALID_HANDLE);
    enqueue(stream, (Work){0});
    event->mark = end_of_stream(stream);
    return SUCCESS;
}

API cuCtxRecordEvent(Context *context, Event *event) {
    ENTER(NEEDS_INIT);
    TRY(check_context(context));
    TRY(check_event(event));
    REQUIRE(event->context == context, INVALID_HANDLE);
    event->mark = end_of_context(context);
    return SUCCESS;
}

API cuCtxWaitEvent(Context *context, Event *event) {
    Stream *stream = NULL;
    ENTER(NEEDS_CONTEXT);
    REQUIRE(context == current_context(), INVALID_CONTEXT);
    TRY(resolve(&stream));
    TRY(check_event(event));
    enqueue(stream, (Work){.after = event->mark});
    unfinished->at.scope = BARRIER;
    return SUCCESS;
}

API cuEventQuery(Event *event) {
    ENTER(NEEDS_INIT);
    TRY(check_event(event));
    return query(event->mark) ? SUCCESS : NOT_READY;
}

API cuEventSynchronize(Event *event) {
    ENTER(NEEDS_INIT);
    TRY(check_event(event));
    return wait_for(event->mark);
}
