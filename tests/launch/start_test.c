// How the ranks of a job find each other and their GPUs, and what they refuse.
#include "support/file.h"
#include "support/threads.h"
#include "tests/launch/crew.h"

#include <arpa/inet.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#define ONE_STEP TRAIN "--steps 1 --tp 3 "

static const struct {
    const char *usual, *odd, *named;
} DIFFERENCES[] = {
    {OWN_DATA, OWN_DATA "-D scale=2.0", "the const scale: it has 2"},
    {OWN_DATA, OWN_DATA "--seed 1", "--seed: it has 1, and rank 2 has 0"},
    {OWN_DATA, OWN_DATA "--steps 2", "--steps: it has 2, and rank 2 has 1"},
    {OWN_DATA, OWN_DATA "--batch 3", "--batch: it has 3, and rank 2 has 6"},
    {OWN_DATA, "--data other.txt", "the input input_ids"},
    {OWN_DATA, OWN_DATA "--dtype bf16", "--dtype: it has bf16"},
    {OWN_DATA, OWN_DATA "--no-rewrite all", "the program: it has the hash"},
    {OWN_DATA "--steps 2 --resume first", OWN_DATA "--steps 2 --resume second",
     "the checkpoint that it resumes from"},
    {OWN_DATA "--weights first", OWN_DATA "--weights second", "the weight "},
};

TEST(a_rank_that_differs_is_named) {
    write_model();
    scratch_file("other.txt", "The quick brown fox jumps over the lazy dog, and runs off");
    if (strstr(DIFFERENCES[_i].usual, "first")) {
        run_alone(ONE_STEP "--save first");
        run_alone(ONE_STEP "--save second --lr 0.02");
    }
    const char *usual = DIFFERENCES[_i].usual;
    const char *error = crew_refusal((Crew){usual_launcher(), 3, TRAIN_WITHOUT_DATA "--steps 1 --tp 3",
                                            .quirks[0].flags = usual, .quirks[1].flags = DIFFERENCES[_i].odd,
                                            .quirks[2].flags = usual});
    assert_contains(error, ", rank 1 (");
    assert_contains(error, TEXT("differs in %s", DIFFERENCES[_i].named));
    ck_assert_ptr_null(strstr(error, "loss"));
}

TEST(the_mesh_needs_a_rank_for_each_process) {
    write_model();
    assert_contains(crew_refusal((Crew){usual_launcher(), 2, .line = TRAIN "--steps 1"}),
                    "has started 2 processes, but the mesh has 1 rank (--tp 1, --dp 1), and each needs one; "
                    "--dp 2 would fit");
}

TEST(cpu_processes_ask_for_mpi) {
    write_model();
    assert_contains(crew_refusal((Crew){TORCHRUN, 3, .line = ONE_STEP}),
                    "CPU processes need MPI, and torchrun gives");
}

TEST(cpu_processes_may_meet_at_an_address) {
    write_model();
    crew_expect_success(crew_start((Crew){MPIRUN, 3, .line = ONE_STEP "--address 127.0.0.1 --save job"}));
    run_alone(ONE_STEP "--save threads");
    assert_same_files("job/model.safetensors", "threads/model.safetensors");
}

TEST(a_rank_that_sees_one_gpu_takes_it) {
    write_model();
    crew_expect_success(
        crew_start((Crew){TORCHRUN, 3, ONE_STEP, .quirks[1].variables = "CUDA_VISIBLE_DEVICES=5"}));
}

TEST(two_processes_may_not_share_a_gpu) {
    write_model();
    Crew crew = {TORCHRUN, 3, .line = ONE_STEP};
    if (_i)
        crew.variables = "GPUSIM_DEVICES=2";
    else
        crew.quirks[2].variables = "CUDA_VISIBLE_DEVICES=0";
    assert_contains(crew_refusal(crew), "ranks 0 and 2 would both use one GPU");
}

TEST(distinct_host_ids_of_nccl_let_them) {
    write_model();
    Crew crew = {TORCHRUN, 3, ONE_STEP, .variables = "GPUSIM_DEVICES=1 NCCL_HOSTID=first"};
    crew.quirks[1].variables = "NCCL_HOSTID=second";
    assert_contains(crew_refusal(crew), "ranks 0 and 2 would both use one GPU");
    crew.quirks[2].variables = "NCCL_HOSTID=third";
    crew_expect_success(crew_start(crew));
}

TEST(equal_ordinals_on_two_machines_are_two_gpus) {
    write_model();
    crew_expect_success(
        crew_start((Crew){TORCHRUN, 3, ONE_STEP, .quirks[2].variables = "LOCAL_RANK=0 GPUSIM_NODE=1"}));
}

TEST(the_launcher_may_hold_its_port) {
    write_model();
    Crew crew = {TORCHRUN, 3, ONE_STEP, .variables = _i ? "TORCHELASTIC_USE_AGENT_STORE=True" : ""};
    hold_port(&crew.port);
    crew_expect_success(crew_start(crew));
}

// The addresses that listen at a port, as the kernel lists them.
static const char *listeners(int port) {
    static const char *const tables[] = {"/proc/net/tcp", "/proc/net/tcp6"};
    Text found = {.context = test_context};
    for (int i = 0; i < COUNT_OF(tables); i++) {
        FILE *table = fopen(tables[i], "re");
        for (char line[256], address[64], state[8]; table && fgets(line, sizeof line, table);)
            if (sscanf(line, "%*s %63s %*s %7s", address, state) == 2 && strcmp(state, "0A") == 0 &&
                ends_with(address, TEXT(":%04X", port)))
                text_printf(&found, "%.*s", (int)strcspn(address, ":"), address);
        if (table)
            fclose(table);
    }
    return text_string(&found);
}

static Crew *start_without_last_rank(const char *line) {
    Crew *crew = crew_start((Crew){TORCHRUN, 3, line, .quirks[2].is_absent = true});
    while (!listeners(crew->port)[0])
        sleep_seconds(0.05);
    return crew;
}

TEST(rank_0_listens_at_one_address_until_the_start) {
    write_model();
    Crew *crew = start_without_last_rank(TRAIN ENDLESS "--tp 3");
    ck_assert_str_eq(listeners(crew->port), TEXT("%08X", htonl(INADDR_LOOPBACK)));
    struct sockaddr_in root = {AF_INET, htons((uint16_t)crew->port),
                               .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    static const char *const strangers[] = {"", "GET", "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"};
    for (int i = 0; i < COUNT_OF(strangers); i++) {
        int caller = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
        defer_close(test_context, caller);
        ck_assert(connect(caller, (struct sockaddr *)&root, sizeof root) == 0 &&
                  write_fully(caller, strangers[i], strlen(strangers[i])));
    }
    crew_start_rank(crew, 2);
    crew_await(crew, 0, "step 1/");
    ck_assert_str_eq(listeners(crew->port), "");
    crew_signal(crew, 0, SIGTERM);
    crew_expect_failure(crew, -1, 30);
}

TEST(two_jobs_at_one_port_stay_apart) {
    write_model();
    Crew *waiting = start_without_last_rank(ONE_STEP "--save first");
    Crew stray = {TORCHRUN, 3, ONE_STEP "--timeout 2", .port = waiting->port,
                  .quirks = {{.is_absent = true}, {.is_absent = true}}};
    Crew *turned_away = crew_start(stray);
    crew_expect_failure(turned_away, -1, 30);
    assert_contains(crew_printed(turned_away, 2).err, "another job listens there");
    crew_expect_success(crew_start((Crew){TORCHRUN, 3, ONE_STEP "--seed 1", .port = waiting->port}));
    crew_start_rank(waiting, 2);
    crew_expect_success(waiting);
}

void add_tests(TCase *tests) {
    if (!on_cuda()) {
        tcase_add_test(tests, cpu_processes_ask_for_mpi);
        tcase_add_test(tests, cpu_processes_may_meet_at_an_address);
    }
    // mpirun takes seconds to end a failed job.
    tcase_add_loop_test(tests, a_rank_that_differs_is_named, 0, on_cuda() ? COUNT_OF(DIFFERENCES) : 2);
    if (!on_cuda())
        return;
    tcase_add_test(tests, the_mesh_needs_a_rank_for_each_process);
    tcase_add_test(tests, a_rank_that_sees_one_gpu_takes_it);
    tcase_add_loop_test(tests, two_processes_may_not_share_a_gpu, 0, 2);
    tcase_add_test(tests, distinct_host_ids_of_nccl_let_them);
    tcase_add_test(tests, equal_ordinals_on_two_machines_are_two_gpus);
    tcase_add_loop_test(tests, the_launcher_may_hold_its_port, 0, 2);
    tcase_add_test(tests, rank_0_listens_at_one_address_until_the_start);
    tcase_add_test(tests, two_jobs_at_one_port_stay_apart);
}
