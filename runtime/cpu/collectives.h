// Collectives between the threads of a team, straight from and to each other's buffers.
#ifndef SHARDC_RUNTIME_CPU_COLLECTIVES_H
#define SHARDC_RUNTIME_CPU_COLLECTIVES_H

#include "runtime/cpu/pool.h"
#include "runtime/device.h"

// The sum or the maximum that the step asks for. The result may be either operand.
void cpu_combine(const Step *step, void *result, const void *left, const void *right, size_t bytes);
// `purpose` names the collective if a rank keeps the others waiting.
void cpu_collective(Member *member, Pool *pool, Mesh mesh, const Command *command, const char *purpose);

#endif
