#include "plan/machine.h"

#include <math.h>

double machine_op_seconds(const Machine *machine, DType precision, double flops, double bytes) {
    return machine->launch_seconds +
           fmax(flops / machine->flops[precision], bytes / machine->memory_bandwidth);
}

double machine_ring_seconds(const Machine *machine, const int *mesh, MeshAxis axis, int rounds,
                            double bytes) {
    int ranks = mesh[axis], spanned = axis == MESH_TP ? ranks : ranks * mesh[MESH_TP];
    const Link *link = spanned > machine->node_devices ? &machine->between_nodes : &machine->inside_node;
    return machine->launch_seconds + rounds * (ranks - 1) * (link->latency + bytes / ranks / link->bandwidth);
}
