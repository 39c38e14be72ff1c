// The loop of `shardc train`, and its requests to stop.
#include "cli/cli.h"

#include "support/text.h"
#include "support/threads.h"

#include <inttypes.h>
#include <stdatomic.h>

// `timeout` and launchers send one request twice: to the process, and to its group.
static const double ECHO_SECONDS = 0.2;

static _Atomic double stop_requested_at; // 0 until then

typedef struct {
    const char *save; // the folder of --save, or NULL
    shardc_trainer *trainer;
    TrainLog log;
    LossPlot plot;
    ProgressView view;
    bool has_unsaved_steps, must_stop;
} Training;

static void request_stop(int number) {
    double now = monotonic_seconds(), first = 0;
    if (number == SIGTERM)
        shardc_job_hurry(current_job());
    if (atomic_compare_exchange_strong(&stop_requested_at, &first, now) || now - first < ECHO_SECONDS ||
        (number != SIGINT && number != SIGTERM))
        return;
    signal(number, SIG_DFL);
    raise(number);
}

static void catch_requests_to_stop(void) {
    struct sigaction action = {.sa_handler = request_stop, .sa_flags = SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    // A lost terminal, a limit on time and a scheduler's warning. They may repeat, and nohup ignores the
    // first.
    static const int warnings[] = {SIGHUP, SIGXCPU, SIGUSR1, SIGUSR2};
    for (int i = 0; i < COUNT_OF(warnings); i++) {
        struct sigaction usual;
        if (sigaction(warnings[i], NULL, &usual) == 0 && usual.sa_handler == SIG_DFL)
            sigaction(warnings[i], &action, NULL);
    }
    // Ctrl-C also ends a `tee` that reads the progress, and the save is still to come.
    signal(SIGPIPE, SIG_IGN);
}

static int save(Training *training) {
    training->has_unsaved_steps = false;
    int status = report(shardc_trainer_save(training->trainer));
    progress_erase();
    if (!status && is_first_rank())
        fprintf(stderr, "step %" PRId64 " is saved in %s\n", shardc_trainer_info(training->trainer).steps,
                training->save);
    return status;
}

// A request to stop reaches the ranks of a job at different steps, or only one. The log fails only on rank 0.
static int sync_ranks(Training *training, int log_failure) {
    unsigned flags = (unsigned)log_failure << 1 | (stop_requested_at != 0);
    int status = report(shardc_job_any(current_job(), &flags));
    training->must_stop = flags & 1;
    return status ? status : log_report(&training->log, (int)(flags >> 1));
}

// A failure after the step itself casts no doubt on the weights, so they are still saved.
static int finish_step(Training *training, StepRecord *record) {
    int status = record->result.evaluation_due ? sync_ranks(training, 0) : 0;
    if (record->result.evaluation_due && !status && !training->must_stop) {
        status = report(shardc_trainer_evaluate(training->trainer, &record->held_out_loss));
        record->evaluated = !status;
    }
    plot_add(&training->plot, record);
    status |= sync_ranks(training, log_add(&training->log, record));
    if (is_first_rank())
        progress_show(&training->view, record);
    training->has_unsaved_steps = training->save != NULL;
    if (training->has_unsaved_steps && (status || record->result.save_due)) {
        status |= save(training);
        status |= sync_ranks(training, 0);
    }
    return status;
}

static int stop_early(Training *training) {
    shardc_training_info info = shardc_trainer_info(training->trainer);
    int status =
        report_failure("interrupted after step %" PRId64 " of %" PRId64 "%s", info.steps, info.last_step,
                       training->has_unsaved_steps ? "; saving, unless interrupted again"
                       : training->save            ? ""
                                                   : "; without --save, nothing is kept");
    if (training->has_unsaved_steps)
        save(training);
    return status;
}

static int take_steps(Training *training) {
    shardc_training_info info = shardc_trainer_info(training->trainer);
    if (info.steps >= info.last_step) {
        if (is_first_rank())
            fprintf(stderr,
                    "note: --steps %" PRId64 " is the step to stop after, so no step is left to take\n",
                    info.last_step);
        return training->save ? save(training) : 0;
    }
    training->view = progress_start_view(info);
    int status = 0;
    for (int64_t step = info.steps; step < info.last_step && !status; step++) {
        StepRecord record = {0};
        status = report(shardc_trainer_step(training->trainer, NULL, &record.result));
        record.throughput = shardc_trainer_throughput(training->trainer);
        if (!status)
            status = finish_step(training, &record);
        if (!status && training->must_stop)
            status = stop_early(training);
    }
    return status;
}

void train_model(Context *context, const Arguments *arguments, Handles *handles) {
    const char *log = arguments->values[OPTION_LOG],
               *plot = is_first_rank() ? arguments->values[OPTION_PLOT] : NULL;
    check_overwrites(context, arguments);
    open_model(context, arguments, handles);
    if (!arguments->values[OPTION_DATA])
        throw_misuse(context, "train needs --data FILE");
    if (log && ends_with(log, ".safetensors"))
        throw_misuse(context, "--log %s could overwrite a checkpoint; a log is text, such as log.jsonl", log);
    check_sources_kept(context, arguments, handles);
    Training training = {arguments->values[OPTION_SAVE], .log = log_check(context, arguments)};
    check(context, shardc_trainer_create(handles->model, handles->weights, &handles->trainer));
    training.trainer = handles->trainer;
    // Only now, since they may lie in the folder of --save, and a run that cannot start should leave the log
    // alone.
    if (plot)
        check(context, shardc_check_replaceable(arguments->options, plot));
    log_open(context, &training.log, arguments, training.trainer, &training.plot);
    if (sync_ranks(&training, 0))
        return;
    catch_requests_to_stop();
    int status = take_steps(&training);
    // An interruption is the usual way to end a long run that is traced.
    if (arguments->values[OPTION_TRACE] && (!status || (training.must_stop && !job_is_over()))) {
        const char *table = NULL;
        progress_erase();
        report_trace(shardc_trainer_save_trace(training.trainer, &table), &table);
    }
    if (plot)
        plot_save(&training.plot, plot, arguments->model, shardc_trainer_info(training.trainer).last_step);
}
