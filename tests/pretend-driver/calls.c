/* What every entry point shares: the lock, injected failures, call counts and error names. */
#include "driver.h"
#include <inttypes.h>
#include <stdio.h>

pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Call *calls;

void *duplicate(const void *value, size_t size) {
    void *copy = malloc(size);
    if (!copy) abort();
    return memcpy(copy, value, size);
}

static size_t without_version(const char *name, size_t length) {
    return length > 3 && !strncmp(name + length - 3, "_v2", 3) ? length - 3 : length;
}

Result injected_failure(const char *name) {
    size_t length = without_version(name, strlen(name));
    for (const char *rule = getenv("PRETEND_CUDA_FAIL"); rule; rule = strchr(rule, ',')) {
        rule += strspn(rule, ", ");
        size_t end = strcspn(rule, "=,");
        if (rule[end] == '=' && without_version(rule, end) == length && !strncmp(rule, name, length))
            return atoi(rule + end + 1);
    }
    return SUCCESS;
}

Result enter(Call *call, Needs needs) {
    pthread_mutex_lock(&lock);
    if (call->count++ == 0) {
        call->next = calls;
        calls = call;
    }
    TRY(injected_failure(call->name));
    REQUIRE(needs == NEEDS_NOTHING || initialized, NOT_INITIALIZED);
    return needs == NEEDS_CONTEXT ? check_context(current_context()) : SUCCESS;
}

void leave(const Result *entered) {
    (void)entered;
    pthread_mutex_unlock(&lock);
}

__attribute__((destructor)) static void write_counts(void) {
    const char *path = getenv("PRETEND_CUDA_CALLS");
    FILE *file = path ? fopen(path, "we") : NULL;
    if (!file) return;
    pthread_mutex_lock(&lock);
    EACH(call, calls) fprintf(file, "%s %" PRIu64 "\n", call->name, call->count);
    pthread_mutex_unlock(&lock);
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
