#include "runtime/comm/job_state.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

static const char *mark_path(Context *context, const Placing *placing, int local_rank) {
    return format_string(context, "%s/shardc-%016" PRIx64 "-%d", placing->node_folder,
                         (uint64_t)XXH3_64bits(placing->identity, strlen(placing->identity)), local_rank);
}

void roll_call_answer(Context *context, const Placing *placing) {
    if (!placing->node_folder)
        return;
    int mark =
        open(mark_path(context, placing, placing->local_rank), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (mark >= 0)
        close(mark);
}

const char *roll_call_absentee(Context *context, const Placing *placing) {
    if (!placing->node_folder || access(mark_path(context, placing, placing->local_rank), F_OK) != 0)
        return "a rank";
    for (int i = 0; i < placing->local_size; i++) {
        if (access(mark_path(context, placing, i), F_OK) == 0)
            continue;
        return placing->local_size == placing->size
                   ? format_string(context, "rank %d", i)
                   : format_string(context, "local rank %d on the machine of rank %d", i, placing->rank);
    }
    return "a rank";
}
