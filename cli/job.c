// Runs a command as one rank of a job, and reports errors so that each is seen and none leaves a rank
// waiting.
#include "cli/cli.h"
#include "cli/train.h"

#include "support/clock.h"

#include <signal.h>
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

// A whole message. The other ranks of a job learn of it.
static int report_message(int status, const char *message) {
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

int run_reporting(void (*body)(Context *, void *), void *argument) {
    Context *context = context_create(NULL, NULL);
    Status status = context ? context_try(context, body, argument) : STATUS_FAILED;
    if (status != STATUS_OK)
        report_message((int)status, context ? context_message(context) : "error: out of memory");
    context_destroy(context);
    return (int)status;
}

static int report_formatted(int status, const char *format, va_list arguments) {
    char reason[MESSAGE_BYTES], message[2 * MESSAGE_BYTES];
    vsnprintf(reason, sizeof reason, format, arguments);
    snprintf(message, sizeof message, "error: %s%s", reason,
             status == SHARDC_BAD_USAGE ? "\nSee 'shardc --help'." : "");
    return report_message(status, message);
}

int report_usage(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int status = report_formatted(SHARDC_BAD_USAGE, format, arguments);
    va_end(arguments);
    return status;
}

int report_failure(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int status = report_formatted(SHARDC_FAILED, format, arguments);
    va_end(arguments);
    return status;
}

// Without the libraries' farewells, which could wait for a rank that is gone.
static _Noreturn void abandon(int status) {
    sleep_seconds(LINGER_SECONDS);
    _exit(status);
}

// Without the streams, whose locks a stuck thread may hold.
static void give_up(void *unused, const char *message) {
    (void)unused;
    if (!has_reported)
        dprintf(STDERR_FILENO, "%s\n", message);
    abandon(SHARDC_FAILED);
}

static void end_now(int number) {
    (void)number;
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

static int join(const Arguments *arguments) {
    shardc_job *joined = NULL;
    allow_many_files();
    int status = report(shardc_job_join(arguments->options, &joined));
    job = joined;
    if (joined) {
        signal(SIGPIPE, SIG_IGN); // MPI writes to the sockets of dead ranks
        sigaction(SIGALRM, &(struct sigaction){.sa_handler = end_now}, NULL);
        sigaction(SIGTERM, &(struct sigaction){.sa_handler = end_soon, .sa_flags = SA_RESTART}, NULL);
    }
    return status;
}

static int leave(int status) {
    fflush(stdout);
    if (job_has_ended)
        abandon(status);
    shardc_job *left = job;
    job = NULL;
    int parting = report(shardc_job_leave(left));
    if (parting)
        abandon(status ? status : parting);
    return status;
}

int run_command(const Arguments *arguments) {
    const CliCommand *command = &COMMANDS[arguments->command];
    shardc_options_on_stuck(arguments->options, give_up, NULL);
    int status = command->joins_job ? join(arguments) : 0;
    if (!status)
        status = command->run(arguments);
    return job ? leave(status) : status;
}
