#include "runtime/session_state.h"

#include "runtime/cpu/cpu.h"

// Parameters are loaded once, unless their shapes depend on a dim that has changed.
static void note_parameter_shapes(Session *session) {
    const Ports *parameters = &session->executable->parameters;
    for (int i = 0; i < parameters->count; i++) {
        const Port *port = &parameters->items[i];
        if (port->buffer == NO_BUFFER)
            continue;
        Extents extents = port_extents(session->call, &session->ranks[0].evaluation, port);
        int64_t *loaded_sizes = &session->loaded_sizes[i * MAX_AXES];
        bool unchanged = memcmp(loaded_sizes, extents.sizes, sizeof extents.sizes) == 0;
        if (session->kept[ARENA_PARAMETERS] && !unchanged && session->executable->recipe.trains)
            throw_error(session->call,
                        "with %s, the parameter %s would have another shape than it is trained in",
                        dims_text(session->call, session->executable, session->dims), port->name);
        session->kept[ARENA_PARAMETERS] &= unchanged;
        memcpy(loaded_sizes, extents.sizes, sizeof extents.sizes);
    }
}

ParameterSource *session_match_weights(Session *session) {
    const SessionOptions *options = &session->options;
    note_parameter_shapes(session);
    if (session->kept[ARENA_PARAMETERS])
        return NULL;
    Context *context = session->lacked_room ? context_quiet_child(session->call) : session->call;
    ParameterSource *sources = find_parameter_sources(context, session_evaluation(session), options->weights,
                                                      options->moments != NULL, options->seed);
    if (options->weights)
        agree_on_weights(session->call, options->job, &session->executable->parameters, sources);
    return sources;
}

static void add_source(Context *context, ParameterSources *sources, ParameterSource source, DType declared) {
    Port *port = duplicate(context, source.port, 1, sizeof *port);
    port->declared = declared;
    source.port = port;
    VEC_PUSH(context, sources, source);
}

static ParameterSources list_sources(const Session *session, const ParameterSource *parameters) {
    Context *context = session->call;
    const Executable *executable = session->executable;
    const TensorSet *moments = session->options.moments;
    ParameterSources sources = {0};
    for (int i = 0; i < executable->parameters.count; i++) {
        const Port *port = parameters[i].port;
        if (port)
            add_source(context, &sources, parameters[i],
                       moments ? dtype_computed(port->declared) : port->declared);
    }
    VEC_EACH (moment, &executable->moments) {
        Port port = *moment;
        port.initializer.kind = INIT_ZEROS;
        add_source(context, &sources,
                   (ParameterSource){&port, port_extents(context, session_evaluation(session), &port),
                                     .tensor = moments ? tensor_set_find(moments, port.name) : NULL},
                   DTYPE_F32);
    }
    return sources;
}

WeightLoad session_prepare_load(Session *session, ParameterSource *parameters) {
    derive_masks(session->call, parameters, session->executable->parameters.count, session->options.job);
    ParameterSources sources = list_sources(session, parameters);
    return (WeightLoad){sources, session->kind->load_converter && session_loads_in_parallel(session) &&
                                     loading_wants_converter(&sources) &&
                                     session->kind->load_converter(session->call, session->device)};
}

void session_load_rank(const Session *session, Member *member, const WeightLoad *load) {
    Rank *rank = &session->ranks[member->index];
    rank_allocate(rank, ARENA_PARAMETERS, session->options.isolate_buffers);
    int threads = rank_threads(session->setup.threads, member->count, member->index);
    if (session_loads_in_parallel(session))
        rank_load_in_parallel(rank, member, &load->sources, (LoadingMeans){threads, load->device_converts});
    else
        VEC_EACH (source, &load->sources)
            rank_load(rank, source);
}
