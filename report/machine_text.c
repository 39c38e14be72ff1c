#include "report/comm_report.h"

#include "plan/machine_file.h"
#include "support/json.h"

static json_t *link_json(Link link) {
    return json_pack("{s:f, s:f}", "latency", link.latency, "bandwidth", link.bandwidth);
}

static json_t *cores_json(const Cores *cpu) {
    return json_pack("{s:i, s:f, s:f, s:I, s:f, s:f}", "count", cpu->cores, "lone_flops", cpu->lone_flops,
                     "lone_bandwidth", cpu->lone_bandwidth, "cache_bytes", (json_int_t)cpu->cache_bytes,
                     "cache_bandwidth", cpu->cache_bandwidth, "wake_seconds", cpu->wake_seconds);
}

const char *machine_text(Context *context, const Machine *machine) {
    bool has_nodes = machine->node_devices < MAX_RANKS;
    json_t *flops =
        own_json(context, json_pack("{s:f, s:f, s:f, s:f}", "f32", machine->flops[DTYPE_F32], "bf16",
                                    machine->flops[DTYPE_BF16], "f16", machine->flops[DTYPE_F16],
                                    "attention_efficiency", machine->attention_efficiency));
    // A key whose value is NULL is left out.
    json_t *bytes = machine->memory_bytes ? own_json(context, json_integer(machine->memory_bytes)) : NULL;
    json_t *node_devices = has_nodes ? own_json(context, json_integer(machine->node_devices)) : NULL;
    json_t *between = has_nodes ? own_json(context, link_json(machine->between_nodes)) : NULL;
    json_t *cores = machine->is_gpu ? NULL : own_json(context, cores_json(&machine->cpu));
    json_t *file = own_json(
        context,
        json_pack("{s:i, s:s, s:s, s:O*, s:f, s:O, s:{s:O*, s:f}, s:o, s:O*, s:O*}", "version",
                  MACHINE_VERSION, "name", machine->name, "device", machine->is_gpu ? "cuda" : "cpu",
                  "node_devices", node_devices, "launch_seconds", machine->launch_seconds, "flops", flops,
                  "memory", "bytes", bytes, "bandwidth", machine->memory_bandwidth, "inside_node",
                  link_json(machine->inside_node), "between_nodes", between, "cores", cores));
    return format_string(context, "%s\n", json_text(context, file, JSON_INDENT(2) | JSON_REAL_PRECISION(9)));
}
