// The `layer` statement, and the built-in layer types.
//
// A module's body runs at each call, since its layers may depend on what it is given. A path that
// the same statement declares again is the same layer, with the same parameters.
#include "frontend/elaborator.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

typedef struct {
    const Statement *statement;
    const Instance *instance; // NULL for the name of an array
} DeclaredPath;

static Size feature_count(Elaborator *elaborator, const Argument *argument) {
    Size size = as_size(elaborator, argument);
    if (size_is_constant(size) && size_value(size) < 1)
        refuse_argument(elaborator, argument, "at least 1");
    return size;
}

static Declaration parameter_of(Elaborator *elaborator, const Instance *instance, const char *name,
                                Shape shape, InitKind kind) {
    return (Declaration){
        .name = join_path(elaborator, instance->statement->at, instance->path, name),
        .declared = DTYPE_F32,
        .shape = shape,
        .initializer = {kind, .deviation = kind == INIT_NORMAL ? DEFAULT_DEVIATION : 0},
    };
}

static Value *add_parameter(Elaborator *elaborator, const Instance *instance, const char *name, Shape shape,
                            InitKind kind) {
    return declare_parameter(elaborator, instance->statement,
                             parameter_of(elaborator, instance, name, shape, kind));
}

// Only sharding tells where it lies, so it is no op yet.
static Declaration *describe_runs(Elaborator *elaborator, const Instance *instance, const char *name,
                                  int64_t runs, InitKind kind) {
    Declaration part =
        parameter_of(elaborator, instance, name, (Shape){1, {graph_size(elaborator->graph, runs)}}, kind);
    part.site = elaborator->graph->site;
    part.frozen = true;
    return duplicate(elaborator->context, &part, 1, sizeof part);
}

// `packing` has the arguments `bits` and `groups`, or is NULL.
static void add_matrix(Elaborator *elaborator, Instance *instance, Shape shape, const Argument *packing) {
    Declaration weight = parameter_of(elaborator, instance, "weight", shape, INIT_NORMAL);
    int64_t bits = packing ? as_integer(elaborator, &packing[0], 0) : 0;
    if (bits != 0 && bits != 4 && bits != 8)
        refuse_argument(elaborator, &packing[0], "4 or 8, or 0 for floats");
    if (bits) {
        if (!size_is_constant(shape.sizes[0]) || !size_is_constant(shape.sizes[1]))
            FAIL(elaborator, packing[0].at, "a packed weight needs a constant shape, not %s",
                 shape_text(elaborator->scratch, &shape));
        int64_t runs = as_integer(elaborator, &packing[1], size_value(shape.sizes[0]));
        if (runs < 1 || size_value(shape_elements(elaborator->model->sizes, &shape)) % runs != 0)
            refuse_argument(elaborator, &packing[1], "a divisor of the number of weights");
        Packing packed = {(int)bits,
                          describe_runs(elaborator, instance, "weight" SCALES_SUFFIX, runs, INIT_NORMAL),
                          describe_runs(elaborator, instance, "weight" ZEROS_SUFFIX, runs, INIT_ZEROS)};
        // Drawn weights then have the usual deviation.
        double largest_code = ldexp(1, packed.bits - 1) - 1;
        packed.scales->initializer.deviation *= sqrt(3) / largest_code;
        weight.initializer = (Initializer){INIT_UNIFORM, .deviation = largest_code};
        weight.packing = duplicate(elaborator->context, &packed, 1, sizeof packed);
        weight.frozen = true;
    }
    instance->weight = declare_parameter(elaborator, instance->statement, weight);
}

static void add_bias(Elaborator *elaborator, Instance *instance, Size length, const Argument *wanted) {
    if (as_boolean(elaborator, wanted, true))
        instance->bias = add_parameter(elaborator, instance, "bias", (Shape){1, {length}}, INIT_ZEROS);
}

static Shape matrix_shape(Size in, Size out, int output_axis) {
    return output_axis == 0 ? (Shape){2, {out, in}} : (Shape){2, {in, out}};
}

static void tie_weight(Elaborator *elaborator, Instance *instance, Size in, Size out, const Argument *tie) {
    const Instance *owner = tie->datum.kind == DATUM_LAYER ? tie->datum.layer : NULL;
    if (!owner || owner->module || owner->kind == LAYER_NORM)
        refuse_argument(elaborator, tie, "an earlier embedding, linear or conv1d layer");
    Shape needed = matrix_shape(in, out, owner->output_axis);
    if (!shape_equal(&needed, &owner->weight->shape))
        FAIL(elaborator, tie->at, "cannot tie %s to %s: it needs a weight of shape %s, but that one is %s",
             instance->path, owner->path, shape_text(elaborator->scratch, &needed),
             shape_text(elaborator->scratch, &owner->weight->shape));
    instance->weight = owner->weight;
    instance->output_axis = owner->output_axis;
    instance->is_tied = true;
}

static void declare_affine(Elaborator *elaborator, Instance *instance, const Argument *arguments,
                           const Argument *tie, const Argument *packing) {
    Size in = feature_count(elaborator, &arguments[0]), out = feature_count(elaborator, &arguments[1]);
    instance->kind = LAYER_LINEAR;
    if (tie)
        tie_weight(elaborator, instance, in, out, tie);
    else
        add_matrix(elaborator, instance, matrix_shape(in, out, instance->output_axis), packing);
    add_bias(elaborator, instance, out, &arguments[2]);
}

static void declare_linear(Elaborator *elaborator, Instance *instance, const Argument *arguments) {
    Datum tie = arguments[3].datum;
    bool untied = tie.kind == DATUM_NONE || (tie.kind == DATUM_BOOLEAN && !tie.integer);
    if (!untied && as_integer(elaborator, &arguments[4], 0))
        refuse_argument(elaborator, &arguments[4],
                        "left out, since a tied weight is packed as its owner says");
    declare_affine(elaborator, instance, arguments, untied ? NULL : &arguments[3], &arguments[4]);
}

static void declare_conv1d(Elaborator *elaborator, Instance *instance, const Argument *arguments) {
    instance->output_axis = 1;
    declare_affine(elaborator, instance, arguments, NULL, NULL);
}

static void declare_embedding(Elaborator *elaborator, Instance *instance, const Argument *arguments) {
    Size count = feature_count(elaborator, &arguments[0]), width = feature_count(elaborator, &arguments[1]);
    instance->kind = LAYER_EMBEDDING;
    instance->padding = as_integer(elaborator, &arguments[2], -1);
    if (instance->padding < -1 || (size_is_constant(count) && instance->padding >= size_value(count)))
        refuse_argument(elaborator, &arguments[2], "one of the embedding's ids, or -1 for none");
    add_matrix(elaborator, instance, (Shape){2, {count, width}}, &arguments[3]);
}

static void declare_norm(Elaborator *elaborator, Instance *instance, const Argument *arguments,
                         double epsilon) {
    Size width = feature_count(elaborator, &arguments[0]);
    instance->kind = LAYER_NORM;
    instance->epsilon = as_number(elaborator, &arguments[1], epsilon);
    if (instance->epsilon < 0 || isinf(instance->epsilon))
        refuse_argument(elaborator, &arguments[1], "finite and at least 0");
    instance->weight = add_parameter(elaborator, instance, "weight", (Shape){1, {width}}, INIT_ONES);
}

static void declare_layer_norm(Elaborator *elaborator, Instance *instance, const Argument *arguments) {
    instance->centers = true;
    declare_norm(elaborator, instance, arguments, 1e-5);
    add_bias(elaborator, instance, shape_last(&instance->weight->shape), &arguments[2]);
}

static void declare_rms_norm(Elaborator *elaborator, Instance *instance, const Argument *arguments) {
    declare_norm(elaborator, instance, arguments, 1e-6);
}

static const Builtin layer_types[] = {
    {"linear", FORMALS(2, "in_features", "out_features", "bias", "tie", "bits", "groups"),
     .declare = declare_linear},
    {"conv1d", FORMALS(2, "in_features", "out_features", "bias"), .declare = declare_conv1d},
    {"embedding", FORMALS(2, "count", "width", "padding", "bits", "groups"), .declare = declare_embedding},
    {"layer_norm", FORMALS(1, "width", "eps", "bias"), .declare = declare_layer_norm},
    {"rms_norm", FORMALS(1, "width", "eps"), .declare = declare_rms_norm},
};

void bind_layer_types(Elaborator *elaborator) {
    bind_builtins(elaborator, DATUM_LAYER_TYPE, layer_types, COUNT_OF(layer_types));
}

Datum call_layer(Elaborator *elaborator, const Instance *instance, const Node *call) {
    Graph *graph = elaborator->graph;
    const Argument *input =
        bind_arguments(elaborator, call, instance->title, (Formals)FORMALS(1, "x|input|ids"));
    graph_locate(graph, site_here(elaborator, call->at), instance->path);
    Value *x = as_tensor(elaborator, input), *weight = instance->weight, *bias = instance->bias;
    if (instance->kind == LAYER_LINEAR)
        return datum_tensor(build_linear(graph, x, weight, instance->output_axis, bias));
    if (instance->kind == LAYER_EMBEDDING)
        return datum_tensor(build_embedding(graph, x, weight, instance->padding));
    return datum_tensor(build_norm(graph, instance->centers, x, weight, bias, instance->epsilon));
}

// The model's own declarations are not constant; an op only promises to leave them alone.
static Declaration *declaration_of(const Value *parameter) {
    return (Declaration *)parameter->producer->attributes.declaration;
}

static void list_layer(Elaborator *elaborator, const Instance *instance) {
    Layer *layer = NEW(elaborator->context, Layer);
    *layer = (Layer){instance->path,
                     instance->kind,
                     declaration_of(instance->weight),
                     instance->bias ? declaration_of(instance->bias) : NULL,
                     .output_axis = instance->output_axis,
                     .type_offset = instance->statement->value->at.offset,
                     .module = elaborator->path};
    VEC_PUSH(elaborator->context, &elaborator->model->layers, layer);
    if (instance->is_tied && instance->output_axis == 0)
        VEC_PUSH(elaborator->context, &layer->weight->aliases,
                 join_path(elaborator, instance->statement->at, instance->path, "weight"));
}

static void check_layer_count(Elaborator *elaborator, Position at, int64_t count) {
    if (count > MAX_LAYERS)
        FAIL(elaborator, at, "the model is too large: it has more than %d layers", MAX_LAYERS);
}

static DeclaredPath *claim_path(Elaborator *elaborator, const Statement *statement, const char *path) {
    void **slot = map_slot(&elaborator->layers, path, strlen(path));
    if (!*slot)
        *slot =
            duplicate(elaborator->scratch, &(DeclaredPath){.statement = statement}, 1, sizeof(DeclaredPath));
    DeclaredPath *claim = *slot;
    if (claim->statement != statement)
        FAIL(elaborator, statement->name->at, "there is already a layer '%s', from line %d", path,
             claim->statement->at.line);
    check_layer_count(elaborator, statement->name->at, (int64_t)elaborator->layers.count);
    return claim;
}

static const char *type_name(Datum type) {
    return type.kind == DATUM_MODULE ? type.module->name->symbol->name : type.builtin->name;
}

static const char *instance_title(Elaborator *elaborator, const char *path, const char *type) {
    char *title = allocate(elaborator->context, strlen(path) + strlen(type) + sizeof " ()", 1);
    stpcpy(stpcpy(stpcpy(stpcpy(title, path), " ("), type), ")");
    return title;
}

static Datum instantiate(Elaborator *elaborator, const Statement *statement, const char *path, Datum type,
                         const Argument *arguments) {
    spend(elaborator, statement->at, HEAVY_STEPS);
    DeclaredPath *claim = claim_path(elaborator, statement, path);
    const Instance *earlier = claim->instance;
    Instance *instance = NEW(elaborator->scratch, Instance);
    *instance = (Instance){path, earlier ? earlier->title : instance_title(elaborator, path, type_name(type)),
                           .statement = statement};
    claim->instance = instance;
    if (type.kind == DATUM_MODULE) {
        instance->module = type.module;
        instance->settings = arguments;
    } else {
        graph_locate(elaborator->graph, site_here(elaborator, statement->name->at), path);
        type.builtin->declare(elaborator, instance, arguments);
        if (!earlier)
            list_layer(elaborator, instance);
    }
    if (earlier && (earlier->module != instance->module || earlier->kind != instance->kind ||
                    earlier->centers != instance->centers || earlier->weight != instance->weight ||
                    earlier->bias != instance->bias || earlier->output_axis != instance->output_axis))
        FAIL(elaborator, statement->name->at, "the layer '%s' differs from what an earlier call declared",
             path);
    return (Datum){DATUM_LAYER, .layer = instance};
}

static Datum evaluate_type(Elaborator *elaborator, const Node *call) {
    if (call->kind != NODE_CALL)
        FAIL(elaborator, call->at,
             "expected a layer type or a module with its settings, such as linear(4, 8) or Block()");
    Argument type = evaluate_as(elaborator, call->head, "what a 'layer' declares");
    if (type.datum.kind != DATUM_LAYER_TYPE && type.datum.kind != DATUM_MODULE)
        refuse_argument(elaborator, &type, "a layer type or a module");
    return type.datum;
}

static Datum instantiate_array(Elaborator *elaborator, const Statement *statement, const char *path,
                               Datum type, const Argument *arguments) {
    Position at = statement->count->at;
    int64_t count = evaluate_count(elaborator, statement->count, "the number of layers");
    if (count < 0)
        FAIL(elaborator, at, "the number of layers cannot be %" PRId64, count);
    check_layer_count(elaborator, at, count);
    claim_path(elaborator, statement, path);
    Datum *items = NEW_ARRAY(elaborator->scratch, Datum, count);
    for (int i = 0; i < count; i++) {
        char index[16];
        snprintf(index, sizeof index, "%d", i);
        items[i] =
            instantiate(elaborator, statement, join_path(elaborator, at, path, index), type, arguments);
    }
    return datum_list(items, (int)count);
}

void execute_layer(Elaborator *elaborator, const Statement *statement) {
    Datum type = evaluate_type(elaborator, statement->value);
    Formals formals =
        type.kind == DATUM_MODULE ? required_formals(&type.module->settings) : type.builtin->formals;
    const Argument *arguments = bind_arguments(elaborator, statement->value, type_name(type), formals);
    const char *path =
        join_path(elaborator, statement->name->at, elaborator->path, statement->name->symbol->name);
    bind_local(
        elaborator, statement->name->symbol,
        (statement->count ? instantiate_array : instantiate)(elaborator, statement, path, type, arguments));
}
