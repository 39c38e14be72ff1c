// What `shardc train` prints and logs, and how it stops.
#include "tests/cli/spawn.h"
#include "tests/models/run.h"

#include "support/file.h"
#include "support/json.h"

#include <fcntl.h>
#include <pty.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define TRAIN "train m.sg --data text.txt -D seq=4 --batch 2 --lr 0.1 --tp 2 "
#define ENDLESS "--steps 1000000000 "

static const char *train_line(const char *options) {
    return format_string(test_context, TRAIN "--device %s %s", on_cuda() ? "cuda" : "cpu", options);
}

static void write_files(void) {
    scratch_file("m.sg",
                 "const vocab = 128\ndim batch, seq\ninput input_ids: i64[batch, seq]\ninput targets: "
                 "i64[batch, seq]\n"
                 "layer table = embedding(vocab, vocab)\nloss = cross_entropy(table(input_ids), targets)\n"
                 "output loss\nshard \"table\": vocab\n");
    scratch_file("text.txt", "abcdabcdabcdabcdabcdabcda");
}

static const char *contents(const char *name) {
    return file_read(test_context, scratch_path(name), 1 << 26).data;
}

// Checks that each line is JSON, and that the steps count from 1.
static json_t *read_log(const char *name) {
    json_t *entries = own_json(test_context, json_array());
    char *rest = (char *)contents(name);
    for (const char *line; (line = strsep(&rest, "\n")) && (rest || line[0]);) {
        json_t *entry = parse_json_object(test_context, (Bytes){line, strlen(line)}, name);
        json_array_append(entries, entry);
        ck_assert_int_eq(json_integer_value(json_object_get(entry, "step")), json_array_size(entries));
    }
    return entries;
}

static const json_t *field(const json_t *log, size_t step, const char *name) {
    return json_object_get(json_array_get(log, step - 1), name);
}

TEST(steps_are_logged_and_printed_as_plain_lines) {
    write_files();
    Printed printed = EXPECT(
        0,
        train_line("--steps 5 --eval-data text.txt --eval-every 2 --save out --save-every 3 --log out/log"));
    ck_assert_str_eq(printed.out, "");
    ck_assert_ptr_null(strpbrk(printed.err, "\r\033"));
    assert_contains(printed.err, "\nstep 1/5  loss 4.8");
    assert_contains(printed.err, " tokens/s  ");
    assert_contains(printed.err, "\nstep 4: held-out loss ");
    assert_contains(printed.err, "\nstep 3 is saved in out\n");
    assert_contains(printed.err, "\nstep 5 is saved in out\n");
    json_t *log = read_log("out/log");
    ck_assert_int_eq(json_array_size(log), 5);
    ck_assert_double_lt(json_real_value(field(log, 5, "loss")), json_real_value(field(log, 1, "loss")) - 0.5);
    ck_assert(json_real_value(field(log, 1, "grad_norm")) > 0 && json_real_value(field(log, 1, "ms")) > 0);
    ck_assert_double_eq(json_real_value(field(log, 1, "lr")), 0.1);
    for (size_t step = 1; step <= 5; step++)
        ck_assert_int_eq(json_is_real(field(log, step, "eval_loss")), step % 2 == 0 || step == 5);
}

TEST(the_log_and_the_progress_line_give_speed_and_memory) {
    write_files();
    scratch_file("m.sg", "dim batch, seq\ninput input_ids: i64[batch, seq]\nlayer table = embedding(128, 4)\n"
                         "layer head = linear(4, 1)\nloss = mean(head(table(input_ids)))\noutput loss\n");
    EXPECT(0, train_line("--steps 1 --save out"));
    Printed printed = EXPECT(0, train_line("--steps 1 --log old"));
    json_t *old = json_array_get(read_log("old"), 0);
    ck_assert(json_is_null(json_object_get(old, "mfu")));
    assert_contains(printed.err, "FLOP/s  ");
    // As in a log of release 0.1, the new keys are missing.
    scratch_file("log", format_string(test_context, "{\"step\": 1, \"loss\": %.9g, \"ms\": 1.0}\n",
                                      json_real_value(json_object_get(old, "loss"))));
    const char *machine =
        on_cuda()
            ? "h100"
            : scratch_file("cpu.json",
                           file_read(test_context, PROJECT_FOLDER "/plan/machines/cpu.json", 1024).data);
    printed = EXPECT(
        0, train_line(format_string(test_context, "--steps 2 --resume out --log log --machine %s", machine)));
    assert_contains(printed.err, "% MFU  ");
    assert_contains(printed.err, " KiB  ");
    const json_t *log = read_log("log");
    ck_assert(json_real_value(field(log, 2, "mfu")) > 0 &&
              json_integer_value(field(log, 2, "memory_bytes")) > 0);
    ck_assert_double_eq_tol(json_real_value(field(log, 2, "flops_per_second")) /
                                json_real_value(field(log, 2, "tokens_per_second")),
                            3 * 2 * 4, 1e-3);
}

TEST(a_chunk_size_without_a_head_gets_a_note) {
    write_files();
    assert_contains(EXPECT(0, train_line("--steps 1 --loss-chunk 8")).err, "--loss-chunk has no effect");
}

TEST(the_log_may_be_stdout) {
    write_files();
    scratch_file("printed", "earlier\n");
    int out = open(scratch_path("printed"), O_WRONLY | O_CLOEXEC);
    defer_close(test_context, out);
    lseek(out, 0, SEEK_END);
    ck_assert_int_gt(
        waitpid(start_launch((Launch){.line = train_line("--steps 2 --log /dev/stdout")}, out, out), NULL, 0),
        0);
    assert_contains(contents("printed"), "earlier\nnote: ");
    assert_contains(contents("printed"), "left\n{\"step\": 2, ");
}

TEST(a_skipped_step_has_no_norm_in_the_log) {
    scratch_file("root.sg", "input input_ids: i64[1, 1]\nlayer table = embedding(128, 1)\n"
                            "loss = sum(sqrt(0 * table(input_ids)))\noutput loss\n");
    write_files();
    assert_contains(
        EXPECT(0, "train root.sg --data text.txt --batch 1 --steps 1 --dtype f16 --device cpu --log log").err,
        "step 1 is skipped");
    json_t *log = read_log("log");
    ck_assert(json_is_null(field(log, 1, "grad_norm")) && json_is_true(field(log, 1, "skipped")));
}

TEST(a_resume_continues_the_log_from_its_step) {
    write_files();
    EXPECT(0, train_line("--steps 2 --save out"));
    EXPECT(0, train_line("--steps 4 --log log"));
    json_t *straight = read_log("log");
    scratch_file("log", format_string(test_context, "%s{\"step\": 5, \"lo", contents("log")));
    EXPECT(0, train_line("--steps 3 --resume out --log log"));
    json_t *resumed = read_log("log");
    ck_assert_int_eq(json_array_size(resumed), 3);
    ck_assert(json_equal(json_array_get(resumed, 1), json_array_get(straight, 1)));
    ck_assert(json_equal(field(resumed, 3, "loss"), field(straight, 3, "loss")));
    assert_contains(EXPECT(0, train_line("--steps 2 --resume out --save copy")).err,
                    "step 2 is saved in copy");
}

static const struct {
    int status;
    const char *options, *message;
} MISTAKES[] = {
    {2, "--save out", "train needs --steps N"},
    {2, "--steps 1 --log text.txt", "--log text.txt would overwrite"},
    {2, "--steps 1 --log ./m.sg", "would overwrite"},
    {2, "--steps 1 --save out --log out/model.safetensors", "could overwrite a checkpoint"},
    {2, "--steps 1 --grad loss", "train does not take --grad"},
    {1, "--steps 1 --save out --log none/log", "cannot write none/log"},
    {1, "--steps 1 --save m.sg/out --log log", "m.sg/out"},
    {1, "--steps 1 --save out --resume none --log log", "cannot resume"},
    {1, "--steps 1 --save out -D vocab=100", "is 100, but"},
    {1, "--steps 1 --save out -D vocab=100", "tokens 0 to 4 of text.txt, at step 1"},
};

TEST(a_mistake_leaves_nothing) {
    write_files();
    assert_contains(EXPECT(MISTAKES[_i].status, train_line(MISTAKES[_i].options)).err, MISTAKES[_i].message);
    ck_assert_str_eq(scratch_names(), "m.sg text.txt");
}

TEST(a_full_disk_is_reported_and_loses_no_checkpoint) {
    write_files();
    EXPECT(0, train_line("--steps 1 --save out"));
    Printed printed = EXPECT(1, train_line("--steps 2 --resume out --save out --log /dev/full"));
    assert_contains(printed.err, "cannot write /dev/full: No space left on device");
    assert_contains(printed.err, "step 2 is saved in out");
    // The limit also counts for the kernels, which are loaded from a file in memory.
    if (!on_cuda())
        assert_contains(EXPECT(1, train_line("--steps 3 --resume out --save out"), .resource = RLIMIT_FSIZE,
                               .limit = 100000)
                            .err,
                        "out has no room for a checkpoint of ");
    assert_contains(EXPECT(0, train_line("--steps 3 --resume out")).err, "after step 2");
}

typedef struct {
    pid_t process;
    int terminal;
    Text shown;
} Watched;

static Watched start_on_terminal(const char *options, unsigned short columns) {
    Watched watched = {.shown = {.context = test_context}};
    int inner = -1;
    ck_assert_int_eq(openpty(&watched.terminal, &inner, NULL, NULL, &(struct winsize){24, columns, 0, 0}), 0);
    defer_close(test_context, watched.terminal);
    watched.process =
        start_launch((Launch){.line = train_line(options), .variable = "TERM=xterm"}, inner, inner);
    close(inner);
    return watched;
}

// Without `awaited`, until the process ends.
static void read_until(Watched *watched, const char *awaited) {
    char chunk[4096];
    for (ssize_t count; !(awaited && strstr(text_string(&watched->shown), awaited)) &&
                        (count = read(watched->terminal, chunk, sizeof chunk)) > 0;)
        text_append(&watched->shown, chunk, (size_t)count);
    assert_contains(text_string(&watched->shown), awaited ? awaited : "");
}

static int wait_for(Watched *watched) {
    int ending = 0;
    read_until(watched, NULL);
    ck_assert_int_eq(waitpid(watched->process, &ending, 0), watched->process);
    return ending;
}

static const unsigned short COLUMNS[] = {125, 80, 30};

TEST(a_terminal_gets_a_bar_that_fits) {
    write_files();
    Watched watched = start_on_terminal("--steps 4 --save out --save-every 2", COLUMNS[_i]);
    ck_assert_int_eq(wait_for(&watched), 0);
    const char *shown = text_string(&watched.shown);
    static const char *const starts[] = {"\r\033[K[###############---------------] step 2/4  loss ",
                                         "--] step 2/4  loss ", "\r\033[Kstep 2/4  loss "};
    assert_contains(shown, starts[_i]);
    assert_contains(shown, "\r\033[Kstep 2 is saved in out\r\n");
    assert_contains(shown, _i == 2 ? "\r\nstep 4 is saved" : " left\r");
    for (const char *line = shown; (line = strstr(line, "\033[K")); line++)
        ck_assert_uint_lt(strcspn(line + strlen("\033[K"), "\r"), COLUMNS[_i]);
}

static const int REQUESTS[] = {SIGINT, SIGTERM, SIGUSR1};

TEST(a_request_to_stop_saves_the_last_step) {
    write_files();
    Watched watched = start_on_terminal(ENDLESS "--save out --log log", 100);
    read_until(&watched, "step 3/");
    kill(watched.process, REQUESTS[_i]);
    int ending = wait_for(&watched);
    ck_assert(WIFEXITED(ending) && WEXITSTATUS(ending) == 1);
    size_t steps = json_array_size(read_log("log"));
    assert_contains(text_string(&watched.shown),
                    format_string(test_context, "interrupted after step %zu of", steps));
    EXPECT(0, train_line(format_string(test_context, "--steps %zu --resume out --log log", steps + 1)));
    ck_assert_uint_eq(json_array_size(read_log("log")), steps + 1);
}

static bool catches_sigterm(pid_t process) {
    const char *status =
        file_read(test_context, format_string(test_context, "/proc/%d/status", process), 1 << 20).data;
    ck_assert_ptr_null(strstr(status, "(zombie)"));
    return strtoull(strstr(status, "SigCgt:") + strlen("SigCgt:"), NULL, 16) >> (SIGTERM - 1) & 1;
}

// The log is a full pipe, so the first step never ends.
TEST(a_second_request_stops_at_once) {
    enum { PAUSE_MICROSECONDS = 50000 };
    write_files();
    ck_assert_int_eq(mkfifo(scratch_path("log"), 0600), 0);
    int log = open(scratch_path("log"), O_RDWR | O_NONBLOCK | O_CLOEXEC), ending = 0, requests = 0;
    defer_close(test_context, log);
    while (write(log, "12345678", 8) > 0)
        continue;
    Watched watched = start_on_terminal(ENDLESS "--log log", 100);
    read_until(&watched, "a rank holds");
    while (!catches_sigterm(watched.process))
        usleep(PAUSE_MICROSECONDS);
    for (; waitpid(watched.process, &ending, WNOHANG) == 0; usleep(PAUSE_MICROSECONDS))
        requests += kill(watched.process, SIGINT) == 0;
    ck_assert(WIFSIGNALED(ending) && WTERMSIG(ending) == SIGINT && requests > 1);
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, steps_are_logged_and_printed_as_plain_lines);
    tcase_add_test(tests, a_full_disk_is_reported_and_loses_no_checkpoint);
    tcase_add_loop_test(tests, a_request_to_stop_saves_the_last_step, 0, COUNT_OF(REQUESTS));
    if (on_cuda())
        return;
    tcase_add_test(tests, the_log_and_the_progress_line_give_speed_and_memory);
    tcase_add_test(tests, a_chunk_size_without_a_head_gets_a_note);
    tcase_add_test(tests, the_log_may_be_stdout);
    tcase_add_test(tests, a_skipped_step_has_no_norm_in_the_log);
    tcase_add_test(tests, a_resume_continues_the_log_from_its_step);
    tcase_add_loop_test(tests, a_mistake_leaves_nothing, 0, COUNT_OF(MISTAKES));
    tcase_add_loop_test(tests, a_terminal_gets_a_bar_that_fits, 0, COUNT_OF(COLUMNS));
    tcase_add_test(tests, a_second_request_stops_at_once);
}
