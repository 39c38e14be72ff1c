// Runs a command as one rank of a job, and reports errors so that each is seen and none leaves a rank
// waiting.
#include "cli/cli.h"

#include "support/threads.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <sys/resource.h>
#include <unistd.h>

// A launcher ends the other ranks when one dies. This leaves them the time to say which.
enum { SECONDS_AFTER_SIGTERM = 2 };
// Once it has asked them to end, mpirun kills all ranks when the first does, perhaps before they have spoken.
static const double LINGER_SECONDS = 0.2;

static shardc_job *_Atomic job;
static atomic_bool has_reported;
static int first_status;
static bool job_has_ended;

shardc_job *current_job(void) {
    return job;
}

bool job_is_over(void) {
    return job_has_ended;
}

bool is_first_rank(void) {
    return shardc_job_rank(job) == 0;
}

int exit_status(void) {
    return first_status;
}

// A whole message. The other ranks of a job learn of it.
static int report_message(int status, const char *message) {
    first_status = first_status ? first_status : status;
    if (job_has_ended)
        return status;
    job_has_ended = !shardc_job_report(job, message);
    progress_erase();
    // Each machine may have a terminal or a log of its own.
    if (job_has_ended || shardc_job_leads_machine(job))
        fprintf(stderr, "%s\n", message);
    has_reported = true;
    return status;
}

int report(shardc_error *error) {
    if (!error)
        return 0;
    int status = report_message(shardc_error_status(error), shardc_error_message(error));
    shardc_error_free(error);
    return status;
}

void run_reporting(void (*body)(Context *, void *), void *argument) {
    Context *context = context_create(NULL, NULL);
    Status status = context ? context_try(context, body, argument) : STATUS_FAILED;
    if (status != STATUS_OK)
        report_message((int)status, context ? context_message(context) : "error: out of memory");
    context_destroy(context);
}

void check(Context *context, shardc_error *error) {
    if (!error)
        return;
    char message[MESSAGE_BYTES];
    Status status = (Status)shardc_error_status(error);
    snprintf(message, sizeof message, "%s", shardc_error_message(error));
    shardc_error_free(error);
    throw_message(context, status, message);
}

_Noreturn void throw_misuse(Context *context, const char *format, ...) {
    char reason[MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    throw_usage(context, "%s\nSee 'shardc --help'.", reason);
}

int report_failure(const char *format, ...) {
    char message[MESSAGE_BYTES] = "error: ";
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message + strlen(message), sizeof message - strlen(message), format, arguments);
    va_end(arguments);
    return report_message(SHARDC_FAILED, message);
}

// Without the libraries' farewells, which could wait for a rank that is gone.
static _Noreturn void abandon(int status) {
    sleep_seconds(LINGER_SECONDS);
    _exit(status);
}

// Without the streams, whose locks a stuck thread may hold.
static void give_up(void *argument UNUSED, const char *message) {
    if (!has_reported)
        dprintf(STDERR_FILENO, "%s\n", message);
    abandon(SHARDC_FAILED);
}

static void end_now(int number UNUSED) {
    signal(SIGTERM, SIG_DFL);
    raise(SIGTERM);
}

static void end_soon(int number) {
    signal(number, SIG_DFL);
    shardc_job_hurry(job);
    alarm(SECONDS_AFTER_SIGTERM);
}

// Rank 0 has a connection to each of the others.
static void allow_many_files(void) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
}

static void join(Context *context, const Arguments *arguments) {
    shardc_job *joined = NULL;
    allow_many_files();
    check(context, shardc_job_join(arguments->options, &joined));
    job = joined;
    if (joined) {
        signal(SIGPIPE, SIG_IGN); // MPI writes to the sockets of dead ranks
        sigaction(SIGALRM, &(struct sigaction){.sa_handler = end_now}, NULL);
        sigaction(SIGTERM, &(struct sigaction){.sa_handler = end_soon, .sa_flags = SA_RESTART}, NULL);
    }
}

static void leave(void) {
    fflush(stdout);
    if (job_has_ended)
        abandon(first_status);
    shardc_job *left = job;
    job = NULL;
    if (report(shardc_job_leave(left)))
        abandon(first_status);
}

static void release_handles(void *resource) {
    Handles *handles = resource;
    shardc_generator_free(handles->generator);
    shardc_trainer_free(handles->trainer);
    shardc_session_free(handles->session);
    shardc_tensors_free(handles->outputs);
    shardc_tensors_free(handles->inputs);
    shardc_tensors_free(handles->weights);
    shardc_model_free(handles->model);
}

static void run_with_handles(Context *context, void *argument) {
    const Arguments *arguments = argument;
    Handles *handles = NEW(context, Handles);
    defer(context, release_handles, handles);
    COMMANDS[arguments->command].run(context, arguments, handles);
}

void run_command(Context *context, const Arguments *arguments) {
    shardc_options_on_stuck(arguments->options, give_up, NULL);
    if (COMMANDS[arguments->command].joins_job)
        join(context, arguments);
    run_reporting(run_with_handles, (Arguments *)arguments);
    if (job)
        leave();
}
