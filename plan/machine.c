#include "plan/machine.h"

#include <math.h>

double machine_op_seconds(const Machine *machine, DType precision, double flops, double bytes) {
    return machine->launch_seconds +
           fmax(flops / machine->flops[precision], bytes / machine->memory_bandwidth);
}

double machine_ring_seconds(const Machine *machine, Mesh mesh, MeshAxis axis, int rounds, double bytes) {
    int ranks = mesh_degree(mesh, axis), spanned = ranks * mesh_group(mesh, axis, 0).stride;
    const Link *link = spanned > machine->node_devices ? &machine->between_nodes : &machine->inside_node;
    return machine->launch_seconds + rounds * (ranks - 1) * (link->latency + bytes / ranks / link->bandwidth);
}
