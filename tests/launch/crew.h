// Runs shardc as the processes of a job, on loopback. mpirun is the real one; of the other launchers, the
// processes get the environment.
#pragma once

#include "tests/cli/spawn.h"
#include "tests/models/run.h"

#define TEXT(...) format_string(test_context, __VA_ARGS__)

enum { MOST_RANKS = 6 };

typedef enum { MPIRUN, TORCHRUN, PADDLE, SRUN, MPICH, LAUNCHER_COUNT } LauncherId;

// How one rank differs from the others.
typedef struct {
    const char *flags, *variables;
    bool is_absent;
} Quirk;

typedef struct {
    LauncherId launcher;
    int size;
    const char *line;      // without --device
    const char *variables; // such as "A=1 B=2"
    Quirk quirks[MOST_RANKS];
    int port;       // a free one by default
    const char *id; // of the job; a new one by default

    const char *name;
    pid_t children[MOST_RANKS];
} Crew;

// On the CPU, mpirun; on the simulator, one whose ranks talk through TCP, and which ends none by itself.
LauncherId usual_launcher(void);
// m.sg, and text.txt to train it on.
void write_model(void);
#define TRAIN_WITHOUT_DATA "train m.sg -D seq=4 --batch 6 --lr 0.01 "
#define OWN_DATA "--data text.txt "
#define TRAIN TRAIN_WITHOUT_DATA OWN_DATA
#define ENDLESS "--steps 1000000000 "
// The same command in one process. It must succeed.
Printed run_alone(const char *line);

// A listening socket on loopback, which closes with the test.
int hold_port(int *port);

Crew *crew_start(Crew crew);
void crew_start_rank(Crew *crew, int rank);
void crew_signal(const Crew *crew, int rank, int number);
// Waits until the rank has printed this on stderr.
void crew_await(const Crew *crew, int rank, const char *text);
Printed crew_printed(const Crew *crew, int rank);
// Each fails the test unless all ranks end by themselves, within `seconds`. `lost` is one that may not, or
// -1.
void crew_expect_success(Crew *crew);
void crew_expect_failure(Crew *crew, int lost, double seconds);
// Starts a job that must fail soon, and gives what rank 0 has printed.
const char *crew_refusal(Crew crew);

Bytes scratch_bytes(const char *name);
void assert_same_files(const char *name, const char *other);
