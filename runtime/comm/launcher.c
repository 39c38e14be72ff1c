#include "runtime/comm/job.h"

#include <stdlib.h>
#include <strings.h>

enum { LAST_PORT = 65535 };

typedef struct {
    const char *name;
    const char *markers[2]; // variables that it always sets
    void (*read)(Context *context, Placing *placing);
} Launcher;

// NULL for an empty one too.
static const char *variable(const char *name) {
    const char *value = getenv(name);
    return value && value[0] ? value : NULL;
}

static const char *variable_or_empty(const char *name) {
    return variable(name) ? variable(name) : "";
}

static int number_in(Context *context, const char *name, int least, int most) {
    const char *text = variable(name);
    int64_t value = NOT_GIVEN;
    if (text && (!parse_integer(text, &value) || value < least || value > most))
        throw_error(context, "the launcher's variable %s is '%.100s', not a whole number from %d to %d", name,
                    text, least, most);
    return (int)value;
}

static int size_in(Context *context, const char *name) {
    return number_in(context, name, 1, MAX_PROCESSES);
}

static int index_in(Context *context, const char *name) {
    return number_in(context, name, 0, MAX_PROCESSES - 1);
}

static const char *either(const char *name, const char *otherwise) {
    return variable(name) ? name : otherwise;
}

bool parse_endpoint(Context *context, const char *text, Endpoint *endpoint) {
    bool bracketed = text[0] == '[';
    const char *host = text + bracketed;
    // A bare IPv6 address has several colons, and no port.
    const char *end = strchrnul(host, bracketed ? ']' : strchr(host, ':') == strrchr(host, ':') ? ':' : '\0');
    const char *rest = end + (bracketed && *end);
    int64_t port = NOT_GIVEN;
    if (end == host || strpbrk(text, "/ \t\r\n") || (bracketed && !*end) ||
        (*rest && (*rest != ':' || !parse_integer(rest + 1, &port) || port < 1 || port > LAST_PORT)))
        return false;
    *endpoint = (Endpoint){format_string(context, "%.*s", (int)(end - host), host), (int)port};
    return true;
}

static void read_torchrun(Context *context, Placing *placing) {
    placing->rank = index_in(context, "RANK");
    placing->size = size_in(context, "WORLD_SIZE");
    placing->local_rank = index_in(context, "LOCAL_RANK");
    int port = number_in(context, "MASTER_PORT", 0, LAST_PORT);
    bool agent_listens = strcasecmp(variable_or_empty("TORCHELASTIC_USE_AGENT_STORE"), "true") == 0;
    placing->root = (Endpoint){variable("MASTER_ADDR"), agent_listens || !port ? NOT_GIVEN : port};
    // The count of restarts is left out, since the agents of two nodes may disagree on it.
    placing->identity = format_string(context, "%d %s", port, variable_or_empty("TORCHELASTIC_RUN_ID"));
}

static void read_paddle(Context *context, Placing *placing) {
    const char *endpoints = variable("PADDLE_TRAINER_ENDPOINTS");
    const char *first = format_string(context, "%.*s", (int)strcspn(endpoints, ","), endpoints);
    if (!parse_endpoint(context, first, &placing->root))
        throw_error(context,
                    "the launcher's variable PADDLE_TRAINER_ENDPOINTS starts with '%.100s', not HOST:PORT",
                    first);
    placing->rank = index_in(context, "PADDLE_TRAINER_ID");
    placing->size = size_in(context, "PADDLE_TRAINERS_NUM");
    if (placing->size == NOT_GIVEN) {
        placing->size = 1;
        for (const char *comma = endpoints; (comma = strchr(comma, ',')); comma++)
            placing->size += comma[1] != '\0';
    }
    placing->local_rank = index_in(context, either("PADDLE_LOCAL_RANK", "PADDLE_RANK_IN_NODE"));
    if (!strchr(variable_or_empty("FLAGS_selected_gpus"), ','))
        placing->gpu = index_in(context, "FLAGS_selected_gpus");
    placing->identity = format_string(context, "%s %s", endpoints, variable_or_empty("PADDLE_JOB_ID"));
}

static void read_mpirun(Context *context, Placing *placing) {
    placing->rank = index_in(context, "OMPI_COMM_WORLD_RANK");
    placing->size = size_in(context, "OMPI_COMM_WORLD_SIZE");
    placing->local_rank = index_in(context, "OMPI_COMM_WORLD_LOCAL_RANK");
    placing->local_size = size_in(context, "OMPI_COMM_WORLD_LOCAL_SIZE");
    placing->identity = variable_or_empty("PMIX_NAMESPACE");
    placing->node_folder = variable("PMIX_SERVER_TMPDIR");
}

static void read_mpich(Context *context, Placing *placing) {
    placing->rank = index_in(context, "PMI_RANK");
    placing->size = size_in(context, "PMI_SIZE");
    placing->local_rank = index_in(context, "MPI_LOCALRANKID");
}

// Of a list such as rack[1-2]node[001,007-015],other.
static const char *first_slurm_host(Context *context, const char *list) {
    Text host = {.context = context};
    for (const char *at = list; *at && *at != ',';) {
        size_t plain = strcspn(at, "[,");
        text_append(&host, at, plain);
        at += plain;
        if (*at == '[') {
            text_append(&host, at + 1, strcspn(at + 1, ",-]"));
            at = strchrnul(at, ']');
            at += *at != '\0';
        }
    }
    return text_string(&host);
}

static void read_srun(Context *context, Placing *placing) {
    placing->rank = index_in(context, "SLURM_PROCID");
    placing->size = size_in(context, either("SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"));
    placing->local_rank = index_in(context, "SLURM_LOCALID");
    placing->root.host = first_slurm_host(context, variable("SLURM_STEP_NODELIST"));
    placing->identity = format_string(context, "%s.%s", variable_or_empty("SLURM_JOB_ID"),
                                      variable_or_empty("SLURM_STEP_ID"));
}

// Launchers nest, and the inner ones come first. A batch script has Slurm's rank too, but no step.
static const Launcher LAUNCHERS[] = {
    {"torchrun", {"RANK", "WORLD_SIZE"}, read_torchrun},
    {"paddle", {"PADDLE_TRAINER_ID", "PADDLE_TRAINER_ENDPOINTS"}, read_paddle},
    {"mpirun", {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"}, read_mpirun},
    {"mpich", {"PMI_RANK", "MPI_LOCALRANKID"}, read_mpich},
    {"srun", {"SLURM_PROCID", "SLURM_STEP_NODELIST"}, read_srun},
};

static const Launcher *launcher_named(const char *name) {
    for (int i = 0; i < COUNT_OF(LAUNCHERS); i++)
        if (strcmp(name, LAUNCHERS[i].name) == 0)
            return &LAUNCHERS[i];
    return NULL;
}

bool launcher_is_known(const char *name) {
    return strcmp(name, "auto") == 0 || strcmp(name, "none") == 0 || launcher_named(name);
}

static bool is_present(const Launcher *launcher) {
    return variable(launcher->markers[0]) && variable(launcher->markers[1]);
}

// Some platforms give every container WORLD_SIZE=1, which must not hide a launcher within.
static bool is_placeholder(const Launcher *launcher) {
    return launcher->read == read_torchrun && strcmp(variable_or_empty("WORLD_SIZE"), "1") == 0 &&
           !variable("TORCHELASTIC_RUN_ID");
}

static const Launcher *find_launcher(Context *context, const char *name) {
    if (name && strcmp(name, "auto") != 0) {
        const Launcher *named = launcher_named(name);
        if (named && !is_present(named))
            throw_error(context, "--launcher %s needs the variables %s and %s, which that launcher sets",
                        name, named->markers[0], named->markers[1]);
        return named;
    }
    for (int i = 0; i < COUNT_OF(LAUNCHERS); i++)
        if (is_present(&LAUNCHERS[i]) && !is_placeholder(&LAUNCHERS[i]))
            return &LAUNCHERS[i];
    return NULL;
}

static bool holds(const char *name, int number) {
    int64_t value = 0;
    return parse_integer(variable_or_empty(name), &value) && value == number;
}

// Also where a script under mpirun or srun has only given the same numbers other names.
static bool is_mpi_process(const Placing *placing) {
    return (holds("OMPI_COMM_WORLD_RANK", placing->rank) && holds("OMPI_COMM_WORLD_SIZE", placing->size)) ||
           (holds(either("PMIX_RANK", "PMI_RANK"), placing->rank) && !variable("MPI_LOCALRANKID") &&
            holds(either("SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"), placing->size));
}

static void require_sense(Context *context, const Placing *placing) {
    if (placing->size == NOT_GIVEN)
        throw_error(context,
                    "%s's variables do not say how many processes there are; --launcher none runs alone",
                    placing->launcher);
    if (placing->size > MAX_PROCESSES)
        throw_error(context, "%d processes are more than the limit of %d", placing->size, MAX_PROCESSES);
    if (placing->rank >= placing->size)
        throw_error(context, "%s's variables make this rank %d of only %d processes", placing->launcher,
                    placing->rank, placing->size);
    if (placing->size > 1 && !placing->root.host && !placing->has_mpi)
        throw_error(
            context,
            "%s's variables make this rank %d of %d, but give no address of rank 0; %s--address HOST:PORT "
            "gives it, and --launcher none runs alone",
            placing->launcher, placing->rank, placing->size,
            strcmp(placing->launcher, "torchrun") == 0 ? "MASTER_ADDR or " : "");
}

Placing launcher_read(Context *context, const char *launcher, Endpoint root) {
    Placing placing = {"no launcher",           .size = 1,        .local_rank = NOT_GIVEN,
                       .local_size = NOT_GIVEN, .gpu = NOT_GIVEN, .root.port = NOT_GIVEN,
                       .identity = ""};
    const Launcher *found = find_launcher(context, launcher);
    if (!found)
        return placing;
    placing.launcher = found->name;
    found->read(context, &placing);
    placing.has_mpi = is_mpi_process(&placing);
    if (root.host)
        placing.root = root;
    placing.identity = format_string(context, "%s %d %d %s", found->name, placing.size,
                                     root.host ? root.port : 0, placing.identity);
    require_sense(context, &placing);
    return placing;
}
