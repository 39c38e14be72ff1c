#include "tests/launch/crew.h"

#include "support/file.h"
#include "support/threads.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

// For what has no deadline of its own, on a busy machine.
static const double AMPLE_SECONDS = 100, POLL_SECONDS = 0.01;

static const char *or_empty(const char *text) {
    return text ? text : "";
}

static const char *device(void) {
    return on_cuda() ? "cuda" : "cpu";
}

LauncherId usual_launcher(void) {
    return on_cuda() ? TORCHRUN : MPIRUN;
}

void write_model(void) {
    scratch_file("m.sg", "const vocab = 125\nconst scale = 1.0\ndim batch, seq\n"
                         "input input_ids: i64[batch, seq]\ninput targets: i64[batch, seq]\n"
                         "layer table = embedding(vocab, 7)\nlayer head = linear(7, vocab)\n"
                         "logits = head(dropout(table(input_ids), 0.1)) * scale\n"
                         "loss = cross_entropy(logits, targets)\noutput logits, loss\n"
                         "shard \"table\": vocab\nshard \"head\": column\n");
    scratch_file("text.txt", "the quick brown fox jumps over the lazy dog, and runs off");
}

Printed run_alone(const char *line) {
    return EXPECT(0, TEXT("%s --device %s", line, device()));
}

static int listen_on_loopback(int *port) {
    struct sockaddr_in address = {AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    ck_assert(bind(listener, (struct sockaddr *)&address, sizeof address) == 0 && listen(listener, 64) == 0 &&
              getsockname(listener, (struct sockaddr *)&address, &(socklen_t){sizeof address}) == 0);
    *port = ntohs(address.sin_port);
    return listener;
}

int hold_port(int *port) {
    int listener = listen_on_loopback(port);
    defer_close(test_context, listener);
    return listener;
}

static const char *launcher_variables(const Crew *crew, int rank) {
    int size = crew->size, port = crew->port;
    switch (crew->launcher) {
    case TORCHRUN:
        return TEXT("RANK=%d LOCAL_RANK=%d WORLD_SIZE=%d MASTER_ADDR=127.0.0.1 MASTER_PORT=%d "
                    "TORCHELASTIC_RUN_ID=%s",
                    rank, rank, size, port, crew->id);
    case PADDLE:
        return TEXT(
            "PADDLE_TRAINER_ID=%d PADDLE_RANK_IN_NODE=%d FLAGS_selected_gpus=%d PADDLE_TRAINERS_NUM=%d "
            "PADDLE_TRAINER_ENDPOINTS=127.0.0.1:%d,127.0.0.1:1,127.0.0.1:2,127.0.0.1:3",
            rank, rank, rank, size, port);
    case SRUN: // with a GPU bound to each task
        return TEXT(
            "SLURM_PROCID=%d SLURM_LOCALID=%d CUDA_VISIBLE_DEVICES=%d SLURM_NTASKS=%d SLURM_JOB_ID=%s "
            "SLURM_STEP_ID=0 SLURM_STEP_NODELIST=127.0.0.[1-2]",
            rank, rank, rank, size, crew->id);
    case MPICH:
        return TEXT("PMI_RANK=%d MPI_LOCALRANKID=%d PMI_SIZE=%d", rank, rank, size);
    default: // Open MPI leaks at its start, in libraries that are gone when that is reported
        return "ASAN_OPTIONS=detect_leaks=0";
    }
}

static void add_words(Text *line, const char *words) {
    char *rest = TEXT("%s", or_empty(words));
    for (const char *word; (word = strsep(&rest, " "));)
        if (word[0])
            text_printf(line, "%s%s", line->length ? " " : "", word);
}

static void add_rank(Text *line, const Crew *crew, int rank) {
    const Quirk *quirk = &crew->quirks[rank];
    add_words(line, TEXT("env %s %s %s", launcher_variables(crew, rank), or_empty(crew->variables),
                         or_empty(quirk->variables)));
    add_words(line, TEXT(PROJECT_FOLDER "/tests/launch/rank %s-%d", crew->name, rank));
    if (crew->launcher == MPIRUN && quirk->is_absent) {
        add_words(line, "sleep 300");
        return;
    }
    add_words(line, TEXT(BUILD_FOLDER "/shardc %s --device %s", crew->line, device()));
    add_words(line, crew->launcher == MPICH ? TEXT("--address 127.0.0.1:%d", crew->port) : "");
    add_words(line, quirk->flags);
}

static pid_t start_line(const Crew *crew, const Text *line) {
    int log = open(scratch_path(crew->name), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    defer_close(test_context, log);
    return start_launch((Launch){text_string(line), .program = "env"}, log, log);
}

void crew_start_rank(Crew *crew, int rank) {
    Text line = {.context = test_context};
    add_rank(&line, crew, rank);
    crew->children[rank] = start_line(crew, &line);
}

static void start_mpirun(Crew *crew) {
    Text line = {.context = test_context};
    add_words(&line, TEXT("TMPDIR=%s", scratch_path(".")));
    add_words(&line, "mpirun --allow-run-as-root --oversubscribe --bind-to none --stdin none --mca pml ob1 "
                     "--mca btl self,vader --mca oob_tcp_if_include lo");
    for (int rank = 0; rank < crew->size; rank++) {
        add_words(&line, rank ? ": -n 1" : "-n 1");
        add_rank(&line, crew, rank);
    }
    crew->children[0] = start_line(crew, &line);
}

Crew *crew_start(Crew wanted) {
    static int started;
    Crew *crew = duplicate(test_context, &wanted, 1, sizeof wanted);
    crew->name = TEXT("job%d", ++started);
    if (!crew->id)
        crew->id = TEXT("%d%d", getpid(), started);
    if (!crew->port)
        close(listen_on_loopback(&crew->port));
    if (crew->launcher == MPIRUN)
        start_mpirun(crew);
    for (int rank = 0; rank < crew->size && crew->launcher != MPIRUN; rank++)
        if (!crew->quirks[rank].is_absent)
            crew_start_rank(crew, rank);
    return crew;
}

Bytes scratch_bytes(const char *name) {
    return file_read(test_context, scratch_path(name), 1 << 26);
}

void assert_same_files(const char *name, const char *other) {
    Bytes first = scratch_bytes(name), second = scratch_bytes(other);
    ck_assert_msg(first.length == second.length && memcmp(first.data, second.data, first.length) == 0,
                  "%s and %s differ", name, other);
}

static const char *rank_file(const Crew *crew, int rank, const char *ending) {
    const char *name = TEXT("%s-%d.%s", crew->name, rank, ending);
    return access(scratch_path(name), F_OK) == 0 ? scratch_bytes(name).data : "";
}

Printed crew_printed(const Crew *crew, int rank) {
    return (Printed){rank_file(crew, rank, "out"), rank_file(crew, rank, "err")};
}

static const char *all_errors(const Crew *crew) {
    Text all = {.context = test_context};
    for (int rank = 0; rank < crew->size; rank++) {
        const char *err = crew_printed(crew, rank).err;
        text_printf(&all, "rank %d: %s\n", rank, err + (strlen(err) > 700 ? strlen(err) - 700 : 0));
    }
    text_printf(&all, "launcher: %.500s", (const char *)scratch_bytes(crew->name).data);
    return text_string(&all);
}

void crew_signal(const Crew *crew, int rank, int number) {
    long pid = strtol(rank_file(crew, rank, "pid"), NULL, 10);
    ck_assert_int_gt(pid, 1);
    ck_assert_int_eq(kill((pid_t)pid, number), 0);
}

void crew_await(const Crew *crew, int rank, const char *text) {
    double deadline = monotonic_seconds() + AMPLE_SECONDS;
    for (; !strstr(crew_printed(crew, rank).err, text); sleep_seconds(POLL_SECONDS))
        if (monotonic_seconds() > deadline)
            ck_abort_msg("rank %d never said '%s':\n%s", rank, text, all_errors(crew));
}

static int await_end(const Crew *crew, int rank, double deadline) {
    int ending = 0;
    for (; waitpid(crew->children[rank], &ending, WNOHANG) == 0; sleep_seconds(POLL_SECONDS))
        if (monotonic_seconds() > deadline)
            ck_abort_msg("rank %d has not ended:\n%s", rank, all_errors(crew));
    return ending;
}

static void expect_ends(Crew *crew, bool succeed, int lost, double seconds) {
    double deadline = monotonic_seconds() + seconds;
    bool is_one_child = crew->launcher == MPIRUN;
    for (int rank = 0; rank < (is_one_child ? 1 : crew->size); rank++) {
        if (!is_one_child && (rank == lost || !crew->children[rank]))
            continue;
        int ending = await_end(crew, rank, deadline);
        if (!WIFEXITED(ending) || (WEXITSTATUS(ending) == 0) != succeed)
            ck_abort_msg("rank %d ended with 0x%x:\n%s", rank, ending, all_errors(crew));
    }
    if (!is_one_child && lost >= 0 && crew->children[lost]) {
        kill(crew->children[lost], SIGKILL);
        await_end(crew, lost, INFINITY);
    }
    for (int rank = 0; rank < crew->size; rank++) {
        const char *err = crew_printed(crew, rank).err;
        ck_assert_msg(!strstr(err, "Sanitizer") && !strstr(err, "runtime error:"), "%.3000s", err);
    }
}

void crew_expect_success(Crew *crew) {
    expect_ends(crew, true, -1, AMPLE_SECONDS);
}

void crew_expect_failure(Crew *crew, int lost, double seconds) {
    expect_ends(crew, false, lost, seconds);
}

const char *crew_refusal(Crew wanted) {
    Crew *crew = crew_start(wanted);
    crew_expect_failure(crew, -1, AMPLE_SECONDS);
    return crew_printed(crew, 0).err;
}
