// The --log: a JSON object on a line for each step.
#include "cli/cli.h"

#include "support/file.h"
#include "support/json.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

// Nine digits tell any two f32 values apart.
enum { LINE_BYTES = 4096, DIGITS = 9 };

#define LINE_START "{\"step\": "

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
                        .held_out_loss = number_or_nan(entry, "eval_loss")};
}

// What a file is to a run that has taken some steps.
typedef struct {
    bool is_log;
    off_t kept;          // the length of the lines up to its step
    int64_t last_kept;   // the step of the last of those
    int64_t first_later; // the step of the first line after those; 0 if there is none
    bool ends_alike;     // the last kept line has the step and the loss of the checkpoint
} LogScan;

// A kill may have cut the last line short.
static LogScan scan_log(FILE *file, int64_t steps, double loss, LossPlot *plot) {
    LogScan scan = {.is_log = true};
    for (char line[LINE_BYTES]; scan.is_log && !scan.first_later && fgets(line, sizeof line, file);) {
        if (!ends_with(line, "\n")) {
            scan.is_log = feof(file) && strncmp(line, LINE_START, MIN(strlen(line), strlen(LINE_START))) == 0;
            break;
        }
        json_t *entry = json_loads(line, 0, NULL);
        StepRecord record = record_of(entry);
        json_decref(entry);
        scan.is_log = record.result.step > 0;
        scan.first_later = record.result.step > steps ? record.result.step : 0;
        if (scan.is_log && !scan.first_later) {
            plot_add(plot, &record);
            scan.kept = ftello(file);
            scan.last_kept = record.result.step;
            scan.ends_alike =
                record.result.step == steps && (isnan(loss) || (float)record.result.loss == (float)loss);
        }
    }
    return scan;
}

// A file that the shell has opened keeps what it holds, and one place for all to write at.
static int shared_descriptor(const char *path) {
    return file_is_same(path, "/dev/stdout")   ? STDOUT_FILENO
           : file_is_same(path, "/dev/stderr") ? STDERR_FILENO
                                               : -1;
}

static bool holds_lines(const char *path) {
    struct stat status;
    return path && is_first_rank() && stat(path, &status) == 0 && S_ISREG(status.st_mode) &&
           status.st_size > 0 && shared_descriptor(path) < 0;
}

static _Noreturn void refuse(Context *context, const char *path, const char *reason) {
    throw_misuse(context, "--log %s %s; name another file, or give --overwrite", path, reason);
}

static bool may_resume(const Arguments *arguments) {
    return arguments->values[OPTION_RESUME] || arguments->values[OPTION_AUTO_RESUME];
}

// A run that is killed before it saves leaves its folder, which is then older than its log's last line.
static bool may_restart(const Arguments *arguments) {
    const char *save = arguments->values[OPTION_SAVE];
    struct statx folder;
    struct stat log;
    return may_resume(arguments) && save && statx(AT_FDCWD, save, 0, STATX_BTIME, &folder) == 0 &&
           stat(arguments->values[OPTION_LOG], &log) == 0 &&
           (!(folder.stx_mask & STATX_BTIME) || folder.stx_btime.tv_sec < log.st_mtim.tv_sec ||
            (folder.stx_btime.tv_sec == log.st_mtim.tv_sec &&
             folder.stx_btime.tv_nsec <= log.st_mtim.tv_nsec));
}

TrainLog log_check(Context *context, const Arguments *arguments) {
    const char *path = arguments->values[OPTION_LOG];
    bool is_there = holds_lines(path);
    if (is_there && !arguments->values[OPTION_OVERWRITE] && !may_resume(arguments))
        refuse(context, path, "is already there, and this run resumes nothing");
    return (TrainLog){path, -1, is_there && may_restart(arguments)};
}

// Runs repeat each other's losses, so nothing proves that the lines are this run's own.
static void keep_dropped_lines(Context *owner, const char *path, off_t kept) {
    Context *context = context_scope(owner);
    const char *name = format_string(context, "%s.dropped", path);
    Bytes earlier = path_exists(name) ? file_read(context, name, SIZE_MAX) : (Bytes){"", 0},
          lines = file_read(context, path, SIZE_MAX);
    const char *start = (const char *)lines.data + MIN((size_t)kept, lines.length),
               *end = strrchr(start, '\n');
    NewFile *file = new_file_open_like(context, name, path);
    new_file_write(file, earlier.data, earlier.length);
    new_file_write(file, start, end ? (size_t)(end + 1 - start) : 0);
    new_file_commit(file);
    fprintf(stderr, "note: the lines of %s for steps that are taken again are moved to %s\n", path, name);
    context_destroy(context);
}

// The later lines of the log may then be those of another checkpoint.
static bool saves_elsewhere(const Arguments *arguments) {
    const char *save = arguments->values[OPTION_SAVE], *resume = arguments->values[OPTION_RESUME];
    return save && resume && !arguments->values[OPTION_AUTO_RESUME] && !folder_is_same(save, resume);
}

// A run may have gone past its last checkpoint. Those steps are taken again, so their lines go.
static void make_way(Context *context, const TrainLog *log, const Arguments *arguments,
                     const shardc_trainer *trainer, LossPlot *plot) {
    int64_t steps = shardc_trainer_info(trainer).steps;
    FILE *file = fopen(log->path, "re");
    if (!file)
        throw_error(context, "cannot write %s: %m", log->path);
    LogScan scan = scan_log(file, steps, shardc_trainer_last_loss(trainer), plot);
    int cause = ferror(file) ? errno : 0;
    fclose(file);
    if (cause)
        throw_error(context, "cannot write %s: %s", log->path, strerror(cause));
    bool is_own = !scan.first_later ? scan.ends_alike || scan.last_kept != steps || !steps
                  : scan.kept       ? scan.ends_alike && !saves_elsewhere(arguments)
                                    : scan.first_later == steps + 1 && log->restarts;
    bool overwrites = arguments->values[OPTION_OVERWRITE];
    if (!(scan.is_log && is_own) && !overwrites)
        refuse(context, log->path, scan.is_log ? "has the steps of another run" : "is not a training log");
    if (!scan.is_log || (!is_own && !scan.ends_alike)) {
        *plot = (LossPlot){0};
        scan.kept = 0;
    }
    if (scan.first_later && !overwrites)
        keep_dropped_lines(context, log->path, scan.kept);
    if (truncate(log->path, scan.kept) != 0)
        throw_error(context, "cannot write %s: %m", log->path);
}

void log_open(Context *context, TrainLog *log, const Arguments *arguments, const shardc_trainer *trainer,
              LossPlot *plot) {
    const char *path = arguments->values[OPTION_LOG];
    if (!path || !is_first_rank())
        return;
    if (holds_lines(path))
        make_way(context, log, arguments, trainer, plot);
    int shared = shared_descriptor(path);
    log->descriptor =
        shared < 0 ? open_descriptor(path, O_WRONLY | O_CREAT | O_APPEND) : fcntl(shared, F_DUPFD_CLOEXEC, 0);
    if (log->descriptor < 0)
        throw_error(context, "cannot write %s: %m", path);
    defer_close(context, log->descriptor);
}

int log_add(const TrainLog *log, const StepRecord *record) {
    if (log->descriptor < 0)
        return 0;
    const shardc_step_result *result = &record->result;
    const shardc_throughput *speed = &record->throughput;
    json_t *entry = json_pack("{s:I, s:f, s:o, s:f, s:f, s:f, s:b, s:o, s:o, s:o, s:I, s:o*}", "step",
                              (json_int_t)result->step, "loss", result->loss, "grad_norm",
                              number_or_null(result->grad_norm), "ms", round(result->seconds * 1e6) / 1e3,
                              "lr", result->learning_rate, "loss_scale", result->loss_scale, "skipped",
                              result->skipped, "tokens_per_second", number_or_null(speed->tokens_per_second),
                              "flops_per_second", number_or_null(speed->flops_per_second), "mfu",
                              number_or_null(speed->mfu), "memory_bytes", (json_int_t)speed->memory_bytes,
                              "eval_loss", record->evaluated ? number_or_null(record->held_out_loss) : NULL);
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
