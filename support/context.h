// A context owns memory and resources, and carries errors.
//
// Library code does not return error codes: throw_error unwinds to the nearest TRY or context_try, and
// destroying the context releases whatever was acquired on the way. So anything that is not arena
// memory must be handed to defer as soon as it exists. A context and its children belong to one
// thread at a time.
#pragma once

#include <locale.h>
#include <setjmp.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define UNUSED __attribute__((unused))
#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

enum { MESSAGE_BYTES = 8192 }; // a longer error is cut

typedef enum { STATUS_OK, STATUS_FAILED, STATUS_USAGE } Status;
typedef struct Context Context;
typedef void NoticeHandler(void *user, const char *message);

// NULL when memory is exhausted. The handler may be NULL.
Context *context_create(NoticeHandler *handler, void *user);
// A shorter-lived owner. It shares its parent's errors, and dies with it at the latest.
Context *context_child(Context *parent);
// One whose notices are dropped.
Context *context_quiet_child(Context *parent);
// A child that a throw also destroys, so that a failed call leaves no file or descriptor behind. The function
// that makes it destroys it before it returns.
Context *context_scope(Context *parent);
// Replaces `*child`, which may be NULL, by an empty child of `parent`.
Context *context_renew(Context *parent, Context **child);
// Runs the deferred releases, newest first, and frees the memory. Accepts NULL.
void context_destroy(Context *context);

// `body` runs in the "C" locale, whatever the host program has set.
Status context_try(Context *context, void (*body)(Context *, void *), void *argument);
// The text of the last error, such as "error: no such file".
const char *context_message(const Context *context);
// The same without a leading "error: ".
const char *context_reason(const Context *context);

_Noreturn void throw_error(Context *context, const char *format, ...) PRINTF_LIKE(2);
_Noreturn void throw_usage(Context *context, const char *format, ...) PRINTF_LIKE(2);
// Throws a message that is already complete, such as one from context_message.
_Noreturn void throw_message(Context *context, Status status, const char *message);
// Tells the user something that is not an error.
void notify(Context *context, const char *format, ...) PRINTF_LIKE(2);

// Zeroed and aligned for any type. Never NULL.
void *allocate(Context *context, size_t count, size_t size) __attribute__((returns_nonnull));
void *duplicate(Context *context, const void *items, size_t count, size_t size)
    __attribute__((returns_nonnull));
// `release` must not throw. It runs at once if it cannot be recorded.
void defer(Context *context, void (*release)(void *), void *resource);

#define NEW(context, Type) ((Type *)allocate(context, 1, sizeof(Type)))
#define NEW_ARRAY(context, Type, count) ((Type *)allocate(context, (size_t)(count), sizeof(Type)))

// Catches what a statement throws, where context_try would need a function and a struct of its arguments.

// Runs the next statement in the "C" locale. If that throws, an `else` runs, and then whatever follows. The
// statement may return. A local variable that it changes must be volatile to be read after a throw.
#define TRY(context)                                                                      \
    for (Trap trap __attribute__((cleanup(trap_clear))) = {0}; trap_set(&trap, context);) \
        if (setjmp(trap.jump) == 0)

// For a throw that is to be taken as "no". A lack of memory, or a file that is there and cannot be read, is
// no answer, and this throws it on.
void require_answer(Context *context);

typedef struct Trap {
    volatile Status status; // of what it has caught
    struct Trap **current, *outer;
    locale_t host_locale;
    jmp_buf jump;
} Trap;

// Sends the next throw to `jump`, which the caller then sets. It gives false unless the trap is zeroed.
bool trap_set(Trap *trap, Context *context);
// A throw clears it too, and clearing it again does no harm.
void trap_clear(Trap *trap);
