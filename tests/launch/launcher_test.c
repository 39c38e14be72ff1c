// What is read from the launchers' environments.
#include "runtime/comm/job.h"
#include "tests/harness.h"

#include <stdlib.h>

#define TORCHRUN "RANK=5 WORLD_SIZE=16 LOCAL_RANK=1 MASTER_ADDR=head MASTER_PORT=29500 "
#define MPIRUN "OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_RANK=1 "
#define BATCH_SCRIPT "SLURM_PROCID=0 SLURM_NTASKS=2 SLURM_LOCALID=0 SLURM_JOB_ID=7 "
#define SRUN BATCH_SCRIPT "SLURM_STEP_NODELIST=node[007-009,012],other "

typedef struct {
    const char *variables, *expected, *launcher, *address;
} Case;

static const Case GOOD[] = {
    {"", .expected = "no launcher 0/1 local -1 at -:-1"},
    {BATCH_SCRIPT, .expected = "no launcher 0/1 local -1 at -:-1"},
    {TORCHRUN, .expected = "torchrun 5/16 local 1 at head:29500"},
    {TORCHRUN "TORCHELASTIC_USE_AGENT_STORE=True", .expected = "torchrun 5/16 local 1 at head:-1"},
    {TORCHRUN SRUN, .expected = "torchrun 5/16 local 1 at head:29500"},
    {TORCHRUN SRUN, "srun 0/2 local 0 at node007:-1", .launcher = "srun"},
    {TORCHRUN, "no launcher 0/1 local -1 at -:-1", .launcher = "none"},
    {TORCHRUN, "torchrun 5/16 local 1 at fe80::1:77", .address = "[fe80::1]:77"},
    {MPIRUN SRUN, .expected = "mpirun 3/4 local 1 at -:-1 with MPI"},
    {MPIRUN "RANK=0 WORLD_SIZE=1", .expected = "mpirun 3/4 local 1 at -:-1 with MPI"},
    {MPIRUN "RANK=3 WORLD_SIZE=4 MASTER_ADDR=head", .expected = "torchrun 3/4 local -1 at head:-1 with MPI"},
    {SRUN "PMIX_RANK=0", .expected = "srun 0/2 local 0 at node007:-1 with MPI"},
    {SRUN "SLURM_STEP_NUM_TASKS=3 SLURM_STEP_NODELIST=rack[2-3]n[01,05]",
     .expected = "srun 0/3 local 0 at rack2n01:-1"},
    {"PADDLE_TRAINER_ID=2 PADDLE_TRAINER_ENDPOINTS=a:61,a:62,b:61 PADDLE_RANK_IN_NODE=0",
     .expected = "paddle 2/3 local 0 at a:61"},
    {"PMI_RANK=1 PMI_SIZE=2 MPI_LOCALRANKID=1", "mpich 1/2 local 1 at head:-1", .address = "head"},
};

static const Case BAD[] = {
    {TORCHRUN "RANK=x", .expected = "RANK is 'x', not a whole number from 0 to 4095"},
    {TORCHRUN "RANK=16", .expected = "rank 16 of only 16 processes"},
    {TORCHRUN "WORLD_SIZE=5000", .expected = "WORLD_SIZE is '5000', not a whole number from 1 to 4096"},
    {TORCHRUN "MASTER_PORT=70000", .expected = "MASTER_PORT is '70000'"},
    {TORCHRUN "MASTER_ADDR=", .expected = "give no address of rank 0; MASTER_ADDR or --address"},
    {"PADDLE_TRAINER_ID=0 PADDLE_TRAINER_ENDPOINTS=a:b,c:1", .expected = "starts with 'a:b', not HOST:PORT"},
    {"PMI_RANK=1 PMI_SIZE=2 MPI_LOCALRANKID=1", .expected = "--address HOST:PORT gives it"},
    {TORCHRUN, "--launcher srun needs the variables SLURM_PROCID and", .launcher = "srun"},
};

static Placing read_case(Context *context, const Case *given) {
    clearenv();
    char *rest = format_string(context, "%s", given->variables);
    for (char *value; (value = strsep(&rest, " ")) && value[0];) {
        const char *name = strsep(&value, "=");
        setenv(name, value, true);
    }
    Endpoint root = {0};
    ck_assert(!given->address || parse_endpoint(context, given->address, &root));
    return launcher_read(context, given->launcher, root);
}

TEST(a_process_finds_its_place) {
    Placing placing = read_case(test_context, &GOOD[_i]);
    ck_assert_str_eq(format_string(test_context, "%s %d/%d local %d at %s:%d%s", placing.launcher,
                                   placing.rank, placing.size, placing.local_rank,
                                   placing.root.host ? placing.root.host : "-", placing.root.port,
                                   placing.has_mpi ? " with MPI" : ""),
                     GOOD[_i].expected);
}

static void read_only(Context *context, void *given) {
    read_case(context, given);
}

TEST(senseless_variables_are_named) {
    assert_contains(thrown_by(read_only, (void *)&BAD[_i]), BAD[_i].expected);
}

TEST(two_steps_of_a_slurm_job_are_two_jobs) {
    const char *first = read_case(test_context, &(Case){.variables = SRUN "SLURM_STEP_ID=0"}).identity;
    ck_assert_str_ne(first, read_case(test_context, &(Case){.variables = SRUN "SLURM_STEP_ID=1"}).identity);
    ck_assert_str_eq(
        first, read_case(test_context, &(Case){.variables = SRUN "SLURM_STEP_ID=0 SLURM_PROCID=1"}).identity);
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, a_process_finds_its_place, 0, COUNT_OF(GOOD));
    tcase_add_loop_test(tests, senseless_variables_are_named, 0, COUNT_OF(BAD));
    tcase_add_test(tests, two_steps_of_a_slurm_job_are_two_jobs);
}
