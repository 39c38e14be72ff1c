// The --log: a JSON object on a line for each step.
#include "cli/train.h"

#include "cli/cli.h"
#include "support/file.h"

#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <math.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

// Nine digits tell any two f32 values apart.
enum { LINE_BYTES = 4096, DIGITS = 9 };

int log_report(const TrainLog *log, int cause) {
    return cause ? report_failure("cannot write %s: %s", log->path, strerror(cause)) : 0;
}

static double number_or_nan(const json_t *entry, const char *key) {
    const json_t *value = json_object_get(entry, key);
    return json_is_number(value) ? json_number_value(value) : NAN;
}

static StepRecord record_of(const json_t *entry) {
    return (StepRecord){{.step = json_integer_value(json_object_get(entry, "step")),
                         .loss = number_or_nan(entry, "loss"),
                         .skipped = json_is_true(json_object_get(entry, "skipped"))},
                        json_object_get(entry, "eval_loss") != NULL,
                        number_or_nan(entry, "eval_loss")};
}

// A run may have gone past its last checkpoint. Those steps are taken again, so their lines go. -1 on
// failure.
static off_t length_up_to(const char *path, int64_t last_step, LossPlot *plot) {
    FILE *file = fopen(path, "re");
    if (!file)
        return -1;
    off_t length = 0;
    for (char line[LINE_BYTES]; fgets(line, sizeof line, file) && ends_with(line, "\n");) {
        json_t *entry = json_loads(line, 0, NULL);
        StepRecord record = record_of(entry);
        json_decref(entry);
        if (record.result.step < 1 || record.result.step > last_step)
            break;
        plot_add(plot, &record);
        length = ftello(file);
    }
    fclose(file);
    return length;
}

int log_open(TrainLog *log, const char *path, int64_t kept_steps, LossPlot *plot) {
    *log = (TrainLog){path, -1};
    if (!path || !is_first_rank())
        return 0;
    // A file that the shell has opened keeps what it holds, and one place for all to write at.
    int shared = file_is_same(path, "/dev/stdout")   ? STDOUT_FILENO
                 : file_is_same(path, "/dev/stderr") ? STDERR_FILENO
                                                     : -1;
    log->descriptor = shared < 0 ? open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666)
                                 : fcntl(shared, F_DUPFD_CLOEXEC, 0);
    struct stat status;
    if (log->descriptor < 0 || fstat(log->descriptor, &status) != 0)
        return errno;
    if (!S_ISREG(status.st_mode) || shared >= 0)
        return 0;
    off_t kept = kept_steps ? length_up_to(path, kept_steps, plot) : 0;
    return kept < 0 || ftruncate(log->descriptor, kept) != 0 ? errno : 0;
}

// JSON has no NaN and no infinity.
static json_t *number_or_null(double value) {
    return isfinite(value) ? json_real(value) : json_null();
}

int log_add(const TrainLog *log, const StepRecord *record) {
    if (log->descriptor < 0)
        return 0;
    const shardc_step_result *result = &record->result;
    json_t *entry = json_pack("{s:I, s:f, s:o, s:f, s:f, s:f, s:b, s:o*}", "step", (json_int_t)result->step,
                              "loss", result->loss, "grad_norm", number_or_null(result->grad_norm), "ms",
                              round(result->seconds * 1e6) / 1e3, "lr", result->learning_rate, "loss_scale",
                              result->loss_scale, "skipped", result->skipped, "eval_loss",
                              record->evaluated ? number_or_null(record->held_out_loss) : NULL);
    char line[LINE_BYTES];
    size_t length = json_dumpb(entry, line, sizeof line - 1, JSON_REAL_PRECISION(DIGITS));
    json_decref(entry);
    if (length == 0)
        return ENOMEM;
    line[length++] = '\n';
    off_t before = lseek(log->descriptor, 0, SEEK_END);
    if (write_fully(log->descriptor, line, length))
        return 0;
    int cause = errno;
    struct stat file;
    if (fstat(log->descriptor, &file) == 0 && S_ISREG(file.st_mode) &&
        ftruncate(log->descriptor, before) != 0)
        fprintf(stderr, "note: the last line of %s is incomplete\n", log->path);
    return cause;
}

void log_close(const TrainLog *log) {
    if (log->descriptor >= 0)
        close(log->descriptor);
}
