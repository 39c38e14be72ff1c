// Runs the inputs in a folder through a target, without libFuzzer, and checks how each ends.
#include "tests/fuzz/fuzz.h"

#include <stdio.h>

enum { MOST_INPUT_BYTES = 1 << 20 };

typedef struct {
    FuzzTarget *target;
    const char *folder;
    int failures;
} Replay;

// What the error must say, as the end of the first line gives it; NULL if there must be none.
static const char *expected_refusal(Context *context, const char *text) {
    const char *line = format_string(context, "%.*s", (int)strcspn(text, "\n"), text);
    const char *found = strstr(line, FUZZ_REFUSAL);
    return found ? found + strlen(FUZZ_REFUSAL) : NULL;
}

static void replay_folder(Context *context, void *argument) {
    Replay *replay = argument;
    Names names = folder_list(context, replay->folder);
    if (names.count == 0)
        throw_error(context, "%s has no inputs", replay->folder);
    VEC_EACH (name, &names) {
        Bytes bytes = file_read(context, path_in(context, replay->folder, *name), MOST_INPUT_BYTES);
        printf("%s: ", *name);
        fflush(stdout); // in case it crashes
        const char *expected = expected_refusal(context, bytes.data),
                   *error = fuzz_run(replay->target, bytes);
        bool agrees = expected ? error && strstr(error, expected) : !error;
        printf("%s%s\n", agrees ? "" : "NOT AS ITS FIRST LINE SAYS: ", error ? error : "accepted");
        replay->failures += !agrees;
    }
}

int main(int count, char **arguments) {
    if (count != 3) {
        fprintf(stderr, "usage: %s TARGET FOLDER\n", arguments[0]);
        return 2;
    }
    Replay replay = {fuzz_target_named(arguments[1]), arguments[2], 0};
    Context *context = context_create(NULL, NULL);
    Status status = context_try(context, replay_folder, &replay);
    if (status != STATUS_OK)
        fprintf(stderr, "%s\n", context_message(context));
    context_destroy(context);
    return status != STATUS_OK || replay.failures > 0;
}
