// The elaborator runs a program once. Constants fold, loops unroll, and tensors become ops.
#pragma once

#include "frontend/ast.h"
#include "frontend/frontend.h"
#include "ops/source.h"

enum {
    MAX_MODULE_DEPTH = 64,
    MAX_LAYERS = 200000, // built-in layers and instances of modules
    MAX_PATH_BYTES = 1024,
    MAX_STEPS = 16000000,
    HEAVY_STEPS = 16, // the price of what costs much more than looking up a name
};

#define DEFAULT_DEVIATION 0.02

typedef struct Builtin Builtin;
typedef struct Instance Instance;

typedef enum {
    DATUM_NONE,
    DATUM_INTEGER,
    DATUM_FLOAT,
    DATUM_BOOLEAN,
    DATUM_TEXT,
    DATUM_SIZE, // depends on dims
    DATUM_TENSOR,
    DATUM_LIST,
    DATUM_FUNCTION,
    DATUM_LAYER_TYPE, // such as `linear`
    DATUM_MODULE,
    DATUM_LAYER, // an instance of a layer type or of a module
} DatumKind;

// A value of the language. None is changed once made.
typedef struct Datum {
    DatumKind kind;
    int count; // of a list's items
    union {
        int64_t integer; // also a boolean
        double number;
        const char *text;
        Size size;
        Value *tensor;
        const struct Datum *items;
        const Builtin *builtin;
        const Statement *module;
        const Instance *layer;
    };
} Datum;

// What a symbol means. A local hides the global, but only in the call that bound it.
typedef struct Binding {
    Datum global, local;
    int depth;                 // of that call
    const Node *top_level;     // where it is declared as a const or a dim
    bool is_dim, stands_alone; // in an input's shape
    bool is_output;
    const Define *define;
} Binding;

// A local of an outer call, to be put back.
typedef struct {
    Binding *binding;
    Datum local;
    int depth;
} ShadowedLocal;

typedef struct {
    Context *context; // for what the graph keeps
    Context *scratch;
    Graph *graph;
    Model *model;
    const Source *source; // of the tree being run
    Symbols symbols;
    VEC(Symbol *) top_level; // the consts and dims
    VEC(ShadowedLocal) hidden;
    Map layers, tensors; // by path
    Map input_names;     // the statement that claims each name of a given tensor
    const char *path;    // of the module being run, or ""
    const Site *caller;
    int depth; // of module calls
    int nesting;
    int64_t steps;
} Elaborator;

// The names that a call may use. "a|b" is one argument with two spellings.
typedef struct {
    const char *const *names;
    int count, required;
} Formals;

#define FORMAL_NAMES(...) ((const char *const[]){__VA_ARGS__})
#define FORMALS(required, ...) \
    { FORMAL_NAMES(__VA_ARGS__), COUNT_OF(FORMAL_NAMES(__VA_ARGS__)), required }

// A datum, and how to speak of it in an error.
typedef struct {
    Datum datum; // DATUM_NONE if it was left out
    Position at;
    const char *role;   // the formal's name, or a phrase such as "an index"
    const char *callee; // NULL with a phrase
    bool is_item;       // of the list that has this role
} Argument;

struct Builtin {
    const char *name;
    Formals formals;
    void (*declare)(Elaborator *, Instance *, const Argument *); // of a layer type
    const SourceFunction *function;                              // of a function
    const OpType *op;                                            // the row that has the function
};

struct Instance {
    const char *path;
    const char *title; // such as "h.0.attn (Attention)"
    const Statement *statement;
    // Of a module.
    const Statement *module;
    const Argument *settings;
    // Of a layer type.
    LayerKind kind;
    int output_axis;
    bool is_tied;
    Value *weight, *bias;
    double epsilon;
    int64_t padding;
    bool centers; // of a norm
};

// scope.c
Site *site_here(Elaborator *elaborator, Position at);
#define FAIL(elaborator, at, ...) throw_at((elaborator)->context, site_here(elaborator, at), __VA_ARGS__)
// Ops and the builder's errors belong here from now on.
void locate(Elaborator *elaborator, Position at);
void spend(Elaborator *elaborator, Position at, int64_t steps);
// Every recursion passes through this. Undo it with `nesting--`.
void nest(Elaborator *elaborator, Position at);
Binding *binding_of(Elaborator *elaborator, Symbol *symbol);
void bind_local(Elaborator *elaborator, Symbol *symbol, Datum datum);
void bind_builtins(Elaborator *elaborator, DatumKind kind, const Builtin *builtins, int count);
Datum look_up(Elaborator *elaborator, Symbol *symbol, Position at);
// Ends the locals that were bound since `hidden` had `count` items.
void restore_hidden(Elaborator *elaborator, int count);
// As suggestion_offer, among any number of candidates: it stops comparing once `effort` has grown large.
void offer_bounded(Suggestion *suggestion, const char *candidate, int64_t *effort);

// datum.c
Datum datum_integer(int64_t integer);
Datum datum_float(double number);
Datum datum_size(Size size);
Datum datum_tensor(Value *tensor);
Datum datum_list(const Datum *items, int count);
// A boolean as the integer 0 or 1, and anything else as it is.
Datum datum_counted(Datum datum);
bool datum_is_number(Datum datum);
double datum_number(Datum datum);
// Such as "a list of 3 items".
const char *datum_text(Context *context, Datum datum);

// arguments.c
Formals required_formals(const Names *names);
// The call's argument for each formal. A bare name counts as a call without arguments.
Argument *bind_arguments(Elaborator *elaborator, const Node *call, const char *callee, Formals formals);
Argument evaluate_as(Elaborator *elaborator, const Node *node, const char *role);
_Noreturn void refuse_argument(Elaborator *elaborator, const Argument *argument, const char *wanted);
// Which of `words` a name is, alone or called; `what` is a noun such as "style".
int choose_word(Elaborator *elaborator, const Node *node, const char *what, Formals words);
// These throw unless the datum fits. `absent` stands for one that was left out.
int64_t as_integer(Elaborator *elaborator, const Argument *argument, int64_t absent);
double as_number(Elaborator *elaborator, const Argument *argument, double absent);
bool as_boolean(Elaborator *elaborator, const Argument *argument, bool absent);
// The first choice is the default.
int as_choice(Elaborator *elaborator, const Argument *argument, Formals choices);
Size as_size(Elaborator *elaborator, const Argument *argument);
Sizes as_sizes(Elaborator *elaborator, const Argument *argument);
Shape as_shape(Elaborator *elaborator, const Argument *argument);
// A number becomes a scalar, at the graph's current site.
Value *as_tensor(Elaborator *elaborator, const Argument *argument);
Argument list_item(Elaborator *elaborator, const Argument *list, int index);

// expression.c
Datum evaluate(Elaborator *elaborator, const Node *node);
Datum evaluate_list(Elaborator *elaborator, const Nodes *items);
// An index, a loop's bound or a number of layers.
int64_t evaluate_count(Elaborator *elaborator, const Node *node, const char *role);

// arithmetic.c
Datum operate(Elaborator *elaborator, Position at, char sign, Datum left, Datum right);
Datum negate(Elaborator *elaborator, Position at, Datum datum);

// functions.c
void bind_functions(Elaborator *elaborator);
Datum apply_function(Elaborator *elaborator, const Builtin *builtin, const Argument *arguments);

// declarations.c
// "prefix.name", or the name alone if the prefix is empty.
const char *join_path(Elaborator *elaborator, Position at, const char *prefix, const char *name);
// A module that is called again gets the parameter of its first call.
Value *declare_parameter(Elaborator *elaborator, const Statement *statement, Declaration parameter);
void execute_input(Elaborator *elaborator, const Statement *statement);
void execute_param(Elaborator *elaborator, const Statement *statement);
void execute_output(Elaborator *elaborator, const Statement *statement);

// input_rules.c
bool input_has_default_values(Elaborator *elaborator, const Statement *statement);
// `input` is NULL if the statement has no type.
void declare_input_rule(Elaborator *elaborator, const Statement *statement, const Declaration *input);

// layers.c
void bind_layer_types(Elaborator *elaborator);
void execute_layer(Elaborator *elaborator, const Statement *statement);
Datum call_layer(Elaborator *elaborator, const Instance *instance, const Node *call);

// constants.c
// Finds the top level's consts and dims, checks the defines against them, and binds the dims.
void declare_constants(Elaborator *elaborator, const Program *program, const Defines *defines);
void execute_top_level_const(Elaborator *elaborator, const Statement *statement);
void list_constants(Elaborator *elaborator);

// elaborate.c
Datum call_module(Elaborator *elaborator, const Instance *instance, const Node *call);

// shard_lines.c
void apply_shard_lines(Elaborator *elaborator, const Statements *lines);
