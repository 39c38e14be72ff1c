// The two transports of collectives on the CPU.
#ifndef SHARDC_RUNTIME_CPU_COLLECTIVES_H
#define SHARDC_RUNTIME_CPU_COLLECTIVES_H

#include "runtime/cpu/pool.h"
#include "runtime/device.h"

// Gives the sum or the maximum that the step asks for in `result`, which may be either operand.
void cpu_combine(const Step *step, void *result, const void *left, const void *right, size_t bytes);
// Between the threads of a team, straight from and to each other's buffers. `purpose` names the collective if
// a rank keeps the others waiting.
void cpu_collective(Member *member, Pool *pool, Mesh mesh, const Command *command, const char *purpose);

// Between the processes of a job, they are made of MPI's sends and receives, since MPI's own reductions leave
// the order of a sum open. So they give the bits that threads give.
typedef struct MpiExchange MpiExchange;

// Tries an all-reduce on each axis of the mesh.
MpiExchange *mpi_exchange_create(Context *context, Job *job, Mesh mesh, Pool *pool);
// As host_allocate, for the buffers of collectives. If the job fails in one, they are never freed: MPI cannot
// take back what is under way, and the program's own calls to MPI may carry it on.
void *mpi_exchange_allocate(const MpiExchange *exchange, Context *owner, int64_t bytes);
// `purpose` names the collective if the job fails.
void mpi_exchange_run(MpiExchange *exchange, const Command *command, const char *purpose);

#endif
