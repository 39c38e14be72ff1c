// The ranks check their own pieces, and the tensors then stream into the files, which in a job only rank 0
// writes. The state file has a new name, and renaming the weights, which name it, is the one act that
// replaces a checkpoint.
#include "runtime/train/checkpoint.h"

#include <inttypes.h>
#include <sys/param.h>
#include <sys/stat.h>

enum { NO_PORT = -1 };

typedef struct {
    int64_t non_finite;
    int first_non_finite;
    int differing, holder, replica; // a port, and two ranks that should agree on it
} WeightsSurvey;

typedef struct {
    Context *context;
    Session *session;
    const Evaluation *evaluation;
    uint64_t hash;
    void *values; // of the window
    const Port *port;
    Range window;
} CheckpointWriter;

// The parameters, then the moments.
static int count_ports(const Executable *executable) {
    return executable->parameters.count + executable->moments.count;
}

static const Port *port_at(const Executable *executable, int index) {
    int parameters = executable->parameters.count;
    return index < parameters ? &executable->parameters.items[index]
                              : &executable->moments.items[index - parameters];
}

static void survey_rank(Rank *rank, Member *member, void *pieces) {
    int count = count_ports(rank->executable);
    for (int i = 0; i < count; i++)
        ((PieceSurvey *)pieces)[member->index * count + i] = rank_survey(rank, port_at(rank->executable, i));
}

// `pieces` is by rank, then by port.
static WeightsSurvey sum_up(const Executable *executable, const PieceSurvey *pieces) {
    WeightsSurvey survey = {0, NO_PORT, NO_PORT, 0, 0};
    int count = count_ports(executable);
    for (int i = 0; i < count; i++) {
        for (int rank = 0; rank < mesh_ranks(executable->mesh); rank++) {
            int holder = first_holder(executable, port_at(executable, i), rank);
            if (pieces[rank * count + i].hash != pieces[holder * count + i].hash)
                return (WeightsSurvey){.differing = i, holder, rank};
            survey.non_finite += holder == rank ? pieces[rank * count + i].non_finite : 0;
        }
        if (survey.non_finite && survey.first_non_finite == NO_PORT)
            survey.first_non_finite = i;
    }
    return survey;
}

static WeightsSurvey survey_all(Context *context, Session *session) {
    const char *purpose = "the check of the weights";
    const Executable *executable = session_evaluation(session)->executable;
    Job *job = session_job(session);
    bool is_root = job_rank(job) == 0;
    int count = count_ports(executable);
    PieceSurvey *pieces =
        NEW_ARRAY(context, PieceSurvey, (is_root ? mesh_ranks(executable->mesh) : 1) * count);
    session_on_ranks(session, survey_rank, pieces);
    int64_t bytes = count * (int64_t)sizeof *pieces;
    if (!is_root)
        job_send(context, job, pieces, bytes, purpose);
    for (int rank = 1; is_root && rank < job_size(job); rank++)
        job_receive(context, job, rank, &pieces[rank * count], bytes, purpose);
    WeightsSurvey survey = is_root ? sum_up(executable, pieces) : (WeightsSurvey){0};
    job_broadcast(context, job, &survey, sizeof survey, purpose);
    if (survey.differing != NO_PORT)
        throw_error(context,
                    "ranks %d and %d hold different values of %s, which must be equal, so nothing is saved; "
                    "this is a fault of shardc or of the hardware",
                    survey.holder, survey.replica, port_at(executable, survey.differing)->name);
    return survey;
}

int64_t count_non_finite(Context *context, Session *session) {
    return survey_all(context, session).non_finite;
}

static void fetch_window(Rank *rank, Member *member UNUSED, void *argument) {
    const CheckpointWriter *writer = argument;
    rank_fetch_into_window(rank, writer->port, writer->window, writer->values);
}

// `file` is NULL on a rank that only sends.
static void stream_ports(CheckpointWriter *writer, const Ports *ports, NewFile *file) {
    VEC_EACH (port, ports) {
        XXH3_state_t *hash = named_hash_start(writer->context, port->name);
        int64_t elements = port_elements(writer->context, writer->evaluation, port),
                element_bytes = dtype_bytes(dtype_computed(port->declared));
        writer->port = port;
        for (int64_t start = 0; start < elements; start += writer->window.length) {
            writer->window = (Range){start, MIN(elements - start, STAGING_BYTES / element_bytes)};
            session_on_ranks(writer->session, fetch_window, writer);
            if (!file)
                continue;
            XXH3_64bits_update(hash, writer->values, (size_t)(writer->window.length * element_bytes));
            new_file_write(file, writer->values, (size_t)(writer->window.length * element_bytes));
        }
        writer->hash += XXH3_64bits_digest(hash);
    }
}

static void write_header(const CheckpointWriter *writer, const Ports *ports, NewFile *file,
                         json_t *metadata) {
    Context *context = writer->context;
    SafetensorsEntries entries = {0};
    VEC_EACH (port, ports) {
        Extents extents = port_extents(context, writer->evaluation, port);
        ElementType type = element_of_dtype(dtype_computed(port->declared));
        Storage storage = {type, element_facts[type].name, extents.rank,
                           duplicate(context, extents.sizes, MAX_AXES, sizeof(int64_t)),
                           .bytes = storage_bytes(type, extents.sizes, extents.rank)};
        VEC_PUSH(context, &entries, (SafetensorsEntry){port->name, storage});
    }
    Bytes header = safetensors_header(context, "the checkpoint", entries, metadata);
    new_file_write(file, header.data, header.length);
}

static json_t *metadata_with(Context *context, const char *key, const char *value, const char *model) {
    return own_json(context, json_pack("{s:s, s:s, s:O*}", KEY_VERSION,
                                       format_string(context, "%d", CHECKPOINT_VERSION), key, value,
                                       KEY_MODEL, model ? own_json(context, json_string(model)) : NULL));
}

static const char *state_text(Context *context, const Progress *progress, json_t *run) {
    json_t *loss = isfinite(progress->loss) ? own_json(context, json_real(progress->loss)) : NULL,
           *inherited = progress->inherited ? own_json(context, json_integer(progress->inherited)) : NULL,
           *state = own_json(context, json_object());
    json_t *counts = own_json(
        context, json_pack("{s:I, s:I, s:O*, s:I, s:O*, s:f, s:I, s:I}", "steps", (json_int_t)progress->steps,
                           "updates", (json_int_t)progress->updates, "inherited", inherited, "samples",
                           (json_int_t)progress->samples, "loss", loss, "loss_scale", progress->loss_scale,
                           "last_overflow", (json_int_t)progress->last_overflow, "patience",
                           (json_int_t)progress->patience));
    if (json_object_update(state, run) != 0 || json_object_update(state, counts) != 0)
        throw_error(context, "out of memory");
    return json_text(context, state, JSON_COMPACT);
}

static const char *model_text(Context *context, const Progress *progress, json_t *run) {
    json_t *model = json_pack("{s:O, s:O*, s:I}", "constants", json_object_get(run, "constants"),
                              "compression", json_object_get(json_object_get(run, "settings"), "config"),
                              "updates", (json_int_t)progress->inherited + progress->updates);
    return json_text(context, own_json(context, model), JSON_COMPACT);
}

// The state gets a new name each time, and is as private as the earlier one or the weights, whichever is more
// so.
static const char *model_for_state(Context *context, const char *folder, const char *weights) {
    Names names = folder_list(context, folder);
    VEC_EACH (name, &names) {
        const char *path = path_in(context, folder, *name);
        struct stat state, model;
        if (is_state_file_name(*name) && stat(path, &state) == 0 && stat(weights, &model) == 0 &&
            (state.st_mode & ~model.st_mode) == 0)
            return path;
    }
    return weights;
}

// All files are written before any is renamed, so that a full disk leaves nothing behind. Gives the state's
// name.
static const char *write_files(CheckpointWriter *writer, const Destination *destination, const char *folder,
                               const Progress *progress, json_t *run) {
    Context *context = writer->context;
    const Executable *executable = writer->evaluation->executable;
    const char *state = state_text(context, progress, run), *model = model_text(context, progress, run),
               *earlier = destination_model_for(context, destination, MODEL_WEIGHTS);
    // The hash is known only at the end, but the name's length does not depend on it.
    const char *name = state_file_name(context, progress->steps, 0);
    NewFile *state_file = new_file_open_like(context, path_in(context, folder, name),
                                             model_for_state(context, destination->folder, earlier));
    write_header(writer, &executable->moments, state_file, metadata_with(context, KEY_STATE, state, NULL));
    stream_ports(writer, &executable->moments, state_file);
    NewFile *weights = new_file_open_like(context, path_in(context, folder, MODEL_WEIGHTS), earlier);
    write_header(writer, &executable->parameters, weights,
                 metadata_with(context, KEY_STATE_FILE, name, model));
    stream_ports(writer, &executable->parameters, weights);

    name = state_file_name(context, progress->steps, writer->hash + state_hash(context, state));
    new_file_rename(state_file, path_in(context, folder, name));
    new_file_rewind(weights);
    write_header(writer, &executable->parameters, weights,
                 metadata_with(context, KEY_STATE_FILE, name, model));
    NewFiles companions = destination_stage(context, destination, folder);
    new_file_sync(state_file);
    new_file_sync(weights);
    VEC_EACH (companion, &companions)
        new_file_commit(*companion);
    new_file_commit(state_file);
    new_file_commit(weights);
    return name;
}

static void save_in(CheckpointWriter *writer, CheckpointFolder *folder, const Progress *progress,
                    json_t *run) {
    Context *context = writer->context;
    const Destination *destination = &folder->destination;
    context_destroy(folder->room);
    folder->room = folder->spare;
    folder->spare = NULL;
    checkpoint_folder_confirm(context, folder, progress->steps);
    if (folder->earlier.count == 0) {
        const char *state = write_files(writer, destination, destination->folder, progress, run);
        checkpoint_folder_remember(folder);
        checkpoint_folder_tidy(context, destination->folder, state);
        return;
    }
    Context *replacing = context_scope(context);
    NewFolder *replacement = new_folder_open(replacing, destination->folder);
    write_files(writer, destination, new_folder_staging(replacement), progress, run);
    new_folder_commit(replacement, &folder->earlier, MODEL_WEIGHTS);
    folder->earlier.count = 0;
    checkpoint_folder_remember(folder);
    context_destroy(replacing);
    destination_claim(context_renew(folder->context, &folder->lock), destination->folder);
}

void checkpoint_save(Context *context, Session *session, CheckpointFolder *folder, const Progress *progress,
                     json_t *run, int64_t non_finite_at_start) {
    CheckpointWriter writer = {context, session, session_evaluation(session),
                               .values = allocate(context, STAGING_BYTES, 1)};
    const Executable *executable = writer.evaluation->executable;
    WeightsSurvey survey = survey_all(context, session);
    if (survey.non_finite > non_finite_at_start)
        throw_error(context,
                    "%s is not finite after step %" PRId64 ", so nothing is saved; a lower --lr may help",
                    port_at(executable, survey.first_non_finite)->name, progress->steps);
    if (writer.evaluation->rank == 0) {
        save_in(&writer, folder, progress, run);
    } else {
        stream_ports(&writer, &executable->moments, NULL);
        stream_ports(&writer, &executable->parameters, NULL);
    }
    job_meet(context, session_job(session), "the end of the save");
}

json_t *constants_record(Context *context, const Constants *constants) {
    json_t *record = own_json(context, json_object());
    VEC_EACH (constant, constants)
        add_member(context, record, constant->name, json_string(constant->value));
    return record;
}
