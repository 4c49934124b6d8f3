/* What every entry point shares: the lock, injected failures, call counts and error names. */
#include "driver.h"
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Call *calls;
static _Atomic pid_t caller;

typedef struct Failure { struct Failure *next; char *name; uint64_t calls_left; Result code; } Failure;
static Failure *failures;
static Result (*hook)(const char *name);

void *duplicate(const void *value, size_t size) {
    void *copy = malloc(size);
    if (!copy) abort();
    return memcpy(copy, value, size);
}

static size_t without_version(const char *name, size_t length) {
    return length > 3 && !strncmp(name + length - 3, "_v2", 3) ? length - 3 : length;
}

static bool is_named(const char *name, const char *other, size_t other_length) {
    size_t length = without_version(name, strlen(name));
    return without_version(other, other_length) == length && !strncmp(other, name, length);
}

/* Finds the rule in a list of `NAME[=CODE][@N]` that applies to this call, and gives its code. */
static bool find_rule(const char *rules, const char *name, uint64_t count, Result *code) {
    for (const char *rule = rules; rule; rule = strchr(rule, ',')) {
        rule += strspn(rule, ", ");
        size_t name_end = strcspn(rule, "=@,"), code_end = strcspn(rule, "@,");
        if (!is_named(name, rule, name_end)) continue;
        if (rule[code_end] == '@' && strtoull(rule + code_end + 1, NULL, 10) != count) continue;
        *code = rule[name_end] == '=' ? atoi(rule + name_end + 1) : SUCCESS;
        return true;
    }
    return false;
}

/* `count` says which call of that name this is, from 1. */
Result injected_failure(const char *name, uint64_t count) {
    Result code = SUCCESS;
    if (find_rule(getenv("PRETEND_CUDA_KILL"), name, count, &code)) kill_contexts(NULL);
    find_rule(getenv("PRETEND_CUDA_FAIL"), name, count, &code);
    EACH(failure, failures) {
        if (failure->calls_left == 0 || !is_named(name, failure->name, strlen(failure->name))) continue;
        if (--failure->calls_left == 0) code = failure->code;
    }
    return code;
}

API pretendFailOnce(const char *name, uint64_t nth, Result code) {
    ENTER(NEEDS_NOTHING);
    REQUIRE(nth > 0, INVALID_VALUE);
    failures = NEW(Failure, failures, duplicate(name, strlen(name) + 1), nth, code);
    return SUCCESS;
}

API pretendSetHook(Result (*function)(const char *name)) {
    ENTER(NEEDS_NOTHING);
    hook = function;
    return SUCCESS;
}

API pretendCountCalls(const char *name, uint64_t *count) {
    ENTER(NEEDS_NOTHING);
    *count = 0;
    EACH(call, calls) if (is_named(call->name, name, strlen(name))) *count += call->count;
    return SUCCESS;
}

API pretendCountObjects(uint64_t *count) {
    ENTER(NEEDS_NOTHING);
    *count = count_ranges_and_backings() + count_streams_and_events();
    return SUCCESS;
}

__attribute__((visibility("default"))) int pretendIsCalledBy(pid_t thread) { return caller == thread; }

Result enter(Call *call, Needs needs) {
    pthread_mutex_lock(&lock);
    caller = gettid();
    if (call->count++ == 0) {
        call->next = calls;
        calls = call;
    }
    if (hook && !strncmp(call->name, "cu", 2)) TRY(hook(call->name));
    TRY(injected_failure(call->name, call->count));
    REQUIRE(needs == NEEDS_NOTHING || initialized, NOT_INITIALIZED);
    return needs == NEEDS_CONTEXT ? check_context(current_context()) : SUCCESS;
}

void leave(const Result *entered) {
    (void)entered;
    caller = 0;
    pthread_mutex_unlock(&lock);
}

__attribute__((destructor)) static void write_counts(void) {
    const char *path = getenv("PRETEND_CUDA_CALLS");
    FILE *file = path ? fopen(path, "we") : NULL;
    if (!file) return;
#ifndef _WIN32 /* There the other threads have been ended by now, perhaps while one held the lock. */
    pthread_mutex_lock(&lock);
#endif
    EACH(call, calls) fprintf(file, "%s %" PRIu64 "\n", call->name, call->count);
#ifndef _WIN32
    pthread_mutex_unlock(&lock);
#endif
    fclose(file);
}

static const char *name_of(Result result) {
#define NAME(name, code) case name: return "CUDA_ERROR_" #name;
    switch ((int)result) {
        case SUCCESS: return "CUDA_SUCCESS";
        case 205: return "CUDA_ERROR_MAP_FAILED"; /* As an enumerator it would clash with mmap's. */
        RESULTS(NAME)
    }
    return NULL;
}

API cuGetErrorName(Result result, const char **name) {
    ENTER(NEEDS_NOTHING);
    return (*name = name_of(result)) ? SUCCESS : INVALID_VALUE;
}

API cuGetErrorString(Result result, const char **text) {
    ENTER(NEEDS_NOTHING);
    return (*text = name_of(result)) ? SUCCESS : INVALID_VALUE;
}
