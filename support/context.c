#include "support/context.h"

#include "support/text.h"

#include <errno.h>
#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#define PREFIX "error: "

// Most contexts are short-lived and small, and a block is zeroed whole. So each is twice as long as the last.
enum { FIRST_BLOCK_BYTES = 1 << 10 };

#ifdef __SANITIZE_ADDRESS__
// A block for each allocation, so that the sanitizer sees overruns.
enum { BLOCK_BYTES = 0 };
#else
enum { BLOCK_BYTES = 64 << 10 };
#endif

typedef struct Block {
    struct Block *next;
    alignas(max_align_t) char bytes[];
} Block;

typedef struct Release {
    struct Release *next;
    void (*release)(void *);
    void *resource;
} Release;

typedef struct {
    Trap *trap;
    Context *scopes; // the newest first
    Status status;
    char message[MESSAGE_BYTES];
} Errors;

struct Context {
    Context *parent;
    Errors *errors;
    NoticeHandler *handler;
    void *user;
    Block *blocks;
    char *unused;
    size_t unused_bytes, block_bytes;
    Release *releases;
    Release in_parent;
    Trap *trap; // of a scope: a throw to there ends it
    Context *older_scope;
};

Context *context_create(NoticeHandler *handler, void *user) {
    Context *context = calloc(1, sizeof(Context) + sizeof(Errors));
    if (context) {
        context->errors = (Errors *)(context + 1);
        context->handler = handler;
        context->user = user;
    }
    return context;
}

static void destroy_child(void *child) {
    context_destroy(child);
}

Context *context_child(Context *parent) {
    Context *child = calloc(1, sizeof *child);
    if (!child)
        throw_error(parent, "out of memory");
    child->parent = parent;
    child->errors = parent->errors;
    child->handler = parent->handler;
    child->user = parent->user;
    child->in_parent = (Release){parent->releases, destroy_child, child};
    parent->releases = &child->in_parent;
    return child;
}

Context *context_quiet_child(Context *parent) {
    Context *child = context_child(parent);
    child->handler = NULL;
    return child;
}

Context *context_scope(Context *parent) {
    Context *scope = context_child(parent);
    scope->trap = parent->errors->trap;
    scope->older_scope = parent->errors->scopes;
    return parent->errors->scopes = scope;
}

Context *context_renew(Context *parent, Context **child) {
    context_destroy(*child);
    *child = NULL; // in case the next line throws
    return *child = context_child(parent);
}

static void leave_parent(Context *child) {
    for (Context **link = &child->errors->scopes; *link; link = &(*link)->older_scope) {
        if (*link == child) {
            *link = child->older_scope;
            break;
        }
    }
    for (Release **link = &child->parent->releases; *link; link = &(*link)->next) {
        if (*link == &child->in_parent) {
            *link = child->in_parent.next;
            return;
        }
    }
}

void context_destroy(Context *context) {
    if (!context)
        return;
    if (context->parent)
        leave_parent(context);
    while (context->releases) {
        Release newest = *context->releases;
        context->releases = newest.next;
        newest.release(newest.resource);
    }
    while (context->blocks) {
        Block *block = context->blocks;
        context->blocks = block->next;
        free(block);
    }
    free(context);
}

bool trap_set(Trap *trap, Context *context) {
    if (trap->current)
        return false;
    trap->current = &context->errors->trap;
    // The C library has this locale built in, and allocates nothing for it.
    trap->host_locale = uselocale(newlocale(LC_ALL_MASK, "C", NULL));
    trap->outer = *trap->current;
    *trap->current = trap;
    return true;
}

void trap_clear(Trap *trap) {
    int cause = errno;
    *trap->current = trap->outer;
    uselocale(trap->host_locale);
    errno = cause;
}

Status context_try(Context *context, void (*body)(Context *, void *), void *argument) {
    const Errors *errors = context->errors;
    TRY (context) {
        body(context, argument);
        return STATUS_OK;
    }
    return errors->status;
}

void require_answer(Context *context) {
    const char *reason = context_reason(context);
    bool is_absent = errno == ENOENT || errno == ENOTDIR;
    if (starts_with(reason, "out of memory") || (!is_absent && ends_with(reason, strerror(errno))))
        throw_message(context, context->errors->status, context_message(context));
}

const char *context_message(const Context *context) {
    return context->errors->message;
}

const char *context_reason(const Context *context) {
    const char *message = context_message(context);
    return starts_with(message, PREFIX) ? message + strlen(PREFIX) : message;
}

void throw_message(Context *context, Status status, const char *message) {
    Errors *errors = context->errors;
    size_t length = strnlen(message, MESSAGE_BYTES - 1);
    memmove(errors->message, message, length);
    errors->message[length] = '\0';
    errors->status = status;
    int cause = errno;
    for (Context *scope; (scope = errors->scopes) && scope->trap == errors->trap;) {
        errors->scopes = scope->older_scope;
        context_destroy(scope);
    }
    Trap *trap = errors->trap;
    trap_clear(trap);
    trap->status = status;
    errno = cause;
    longjmp(trap->jump, 1);
}

#define FORMAT_AFTER(message, format)                                           \
    do {                                                                        \
        va_list arguments;                                                      \
        va_start(arguments, format);                                            \
        size_t used = strlen(message);                                          \
        vsnprintf((message) + used, sizeof(message) - used, format, arguments); \
        va_end(arguments);                                                      \
    } while (0)

void throw_error(Context *context, const char *format, ...) {
    char message[MESSAGE_BYTES] = PREFIX;
    FORMAT_AFTER(message, format);
    throw_message(context, STATUS_FAILED, message);
}

void throw_usage(Context *context, const char *format, ...) {
    char message[MESSAGE_BYTES] = PREFIX;
    FORMAT_AFTER(message, format);
    throw_message(context, STATUS_USAGE, message);
}

void notify(Context *context, const char *format, ...) {
    char message[MESSAGE_BYTES] = "";
    FORMAT_AFTER(message, format);
    if (!context->handler)
        return;
    locale_t own = uselocale(LC_GLOBAL_LOCALE);
    context->handler(context->user, message);
    uselocale(own);
}

static char *add_block(Context *context, size_t bytes) {
    Block *block = calloc(1, sizeof(Block) + bytes);
    if (!block)
        return NULL;
    block->next = context->blocks;
    context->blocks = block;
    return block->bytes;
}

static void *try_allocate(Context *context, size_t bytes) {
    if (bytes + 1 > BLOCK_BYTES / 4)
        return add_block(context, bytes);
    bytes = (bytes + alignof(max_align_t) - 1) & ~(alignof(max_align_t) - 1);
    if (!context->unused || bytes > context->unused_bytes) {
        size_t wanted = MAX(MAX(2 * context->block_bytes, 2 * bytes), FIRST_BLOCK_BYTES);
        context->unused_bytes = context->block_bytes = MIN(wanted, BLOCK_BYTES);
        context->unused = add_block(context, context->block_bytes);
        if (!context->unused)
            return NULL;
    }
    context->unused += bytes;
    context->unused_bytes -= bytes;
    return context->unused - bytes;
}

void *allocate(Context *context, size_t count, size_t size) {
    size_t bytes = 0;
    bool too_large = __builtin_mul_overflow(count, size, &bytes) || bytes > PTRDIFF_MAX / 2;
    void *memory = too_large ? NULL : try_allocate(context, bytes);
    if (!memory)
        throw_error(context, "out of memory: cannot allocate %zu items of %zu bytes", count, size);
    return memory;
}

void *duplicate(Context *context, const void *items, size_t count, size_t size) {
    void *copy = allocate(context, count, size);
    return count ? memcpy(copy, items, count * size) : copy;
}

void defer(Context *context, void (*release)(void *), void *resource) {
    Release *entry = try_allocate(context, sizeof *entry);
    if (!entry) {
        release(resource);
        throw_error(context, "out of memory");
    }
    *entry = (Release){context->releases, release, resource};
    context->releases = entry;
}
