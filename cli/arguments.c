// getopt_long is not used because it accepts abbreviations, which a later option could change the meaning of.
#include "cli/cli.h"

#include "support/diagnostic.h"

#include <string.h>

#define ONLY(command) (1U << COMMAND_##command)
#define WITH_RECIPE (ONLY(OPS) | ONLY(COMPILE) | ONLY(RUN) | ONLY(VERIFY) | ONLY(PLAN))
#define WITH_MODEL (WITH_RECIPE | ONLY(TRAIN) | ONLY(GENERATE) | ONLY(EXPORT))
#define WITH_MESH (WITH_MODEL | ONLY(BENCH_COMM))
#define WITH_OPTIMIZER (ONLY(COMPILE) | ONLY(TRAIN) | ONLY(PLAN))
#define WITH_DATA (ONLY(RUN) | ONLY(VERIFY))
#define WITH_RUNS (WITH_DATA | ONLY(TRAIN) | ONLY(GENERATE))
#define WITH_FILES                                                                                         \
    (ONLY(COMPILE) | ONLY(RUN) | ONLY(TRAIN) | ONLY(PLAN) | ONLY(GENERATE) | ONLY(IMPORT) | ONLY(EXPORT) | \
     ONLY(MEASURE) | ONLY(BENCH_COMM))
#define WITH_JOB (WITH_RUNS | ONLY(BENCH_COMM))

typedef struct {
    const char *flag;
    const char *value; // its name in the help; NULL for a switch
    unsigned commands;
    const char *help;
} Flag;

static const Flag FLAGS[] = {
    {"-o", "FILE", ONLY(COMPILE) | ONLY(RUN) | ONLY(IMPORT) | ONLY(PLAN) | ONLY(MEASURE), "where to write"},
    {"-o", "DIR", ONLY(EXPORT), "where to write model.safetensors and model.sg"},
    {"--overwrite", NULL, WITH_FILES,
     "replace a checkpoint, a model, a log or any other file that is in the way"},
    {"--packed", NULL, ONLY(EXPORT), "store quantised weights as 8-bit or 4-bit integers with scales"},
    {"--conv1d-to-linear", NULL, ONLY(EXPORT), "turn conv1d layers into linear ones"},
    {"--stage", "shard|grad|final", ONLY(OPS),
     "after sharding (the default), with the backward pass, or as executed"},
    {"--rank", "R", ONLY(OPS), "whose groups and shapes to show (default 0)"},
    {"--json", NULL, ONLY(OPS), "add layers, groups, parameter shapes and styles"},
    {"--json", NULL, ONLY(PLAN), "write JSON instead of shard lines"},
    {"--html", "FILE", ONLY(PLAN), "also write a page with the sharded graph and the memory; needs Graphviz"},
    {"--emit", "ir|c|cuda|dot", ONLY(COMPILE), "write that text instead, to stdout without -o"},
    {"--arch", "NAME", ONLY(COMPILE), "such as sm_90 or x86-64-v3 (default: this machine's)"},
    {"--for", "run,train,generate", ONLY(COMPILE), "what the program is for (default run)"},
    {"--for", "run|train|generate", ONLY(PLAN), "what to plan (default: train if there is a loss, else run)"},
    {"--inputs", "FILE", WITH_DATA, "a safetensors file of inputs"},
    {"--input", "NAME=FILE.npy", WITH_DATA, "one input; may be repeated"},
    {"--grad", "OUTPUT", WITH_RECIPE, "add grad.NAME, the gradients of that output's sum"},
    {"--training", NULL, WITH_RECIPE, "turn dropout on"},
    {"--per-rank", NULL, ONLY(RUN), "add each rank's own piece as rank0.NAME, ..."},
    {"--data", "PATH", ONLY(TRAIN),
     "samples (safetensors), tokens (.bin, .npy) or text, or a folder; may be repeated"},
    {"--token-type", "u8|u16|u32|i32|i64", ONLY(TRAIN), "of a file of tokens that states none"},
    {"--batch", "N", ONLY(TRAIN) | ONLY(PLAN), "samples of one update"},
    {"--steps", "N", ONLY(TRAIN), "the step to stop after"},
    {"--shuffle", NULL, ONLY(TRAIN), "read the samples in an order drawn from --seed"},
    {"--accumulate", "N", ONLY(TRAIN) | ONLY(PLAN),
     "micro-batches to cut a batch into, to save memory (default 1)"},
    {"--recompute", NULL, WITH_OPTIMIZER, "compute blocks again in the backward pass, to save memory"},
    {"--optimizer", "sgd|adamw|lamb", WITH_OPTIMIZER, "how to update the weights (default adamw)"},
    {"--lr", "X", ONLY(TRAIN), "the learning rate, at its peak (default 1e-3)"},
    {"--warmup", "N", ONLY(TRAIN), "steps over which it rises from 0"},
    {"--decay", "none|linear|cosine", ONLY(TRAIN), "how it falls after them (default none)"},
    {"--decay-steps", "N", ONLY(TRAIN), "the step where that ends (default: --steps)"},
    {"--min-lr", "X", ONLY(TRAIN), "the rate where that ends (default 0)"},
    {"--betas", "A,B", ONLY(TRAIN), "of AdamW and LAMB (default 0.9,0.999)"},
    {"--eps", "X", ONLY(TRAIN), "of AdamW and LAMB (default 1e-8)"},
    {"--weight-decay", "X", ONLY(TRAIN), "of parameters with two or more axes (default 0)"},
    {"--clip", "X", ONLY(TRAIN), "the largest norm of all gradients together (default: none)"},
    {"--eval-data", "PATH", ONLY(TRAIN), "held-out data, evaluated after the last step"},
    {"--eval-every", "N", ONLY(TRAIN), "also after every N steps"},
    {"--eval-batches", "N", ONLY(TRAIN), "at most this many batches of it (default: all)"},
    {"--save", "DIR", ONLY(TRAIN), "write a checkpoint after the last step, or when interrupted"},
    {"--save-every", "N", ONLY(TRAIN), "also after every N steps"},
    {"--resume", "DIR", ONLY(TRAIN), "go on from a checkpoint, on any mesh"},
    {"--auto-resume", NULL, ONLY(TRAIN), "go on from the folder of --save, if it holds a checkpoint"},
    {"--log", "FILE", ONLY(TRAIN), "write a JSON line for each step"},
    {"--plot", "FILE.svg", ONLY(TRAIN), "draw the loss by step, when training ends or is interrupted"},
    {"--tokens", "1,2,3", ONLY(GENERATE), "the ids of a prompt; may be repeated, and each gets a line"},
    {"--max-new-tokens", "N", ONLY(GENERATE), "how many ids to add to each"},
    {"--eos", "IDS|none", ONLY(GENERATE),
     "end a text after one of these ids (default: those of the model's folder)"},
    {"--temperature", "X", ONLY(GENERATE),
     "sample, from --seed (default 0, the likeliest id; 1 with the next two)"},
    {"--top-k", "N", ONLY(GENERATE), "sample among the N likeliest ids"},
    {"--top-p", "X", ONLY(GENERATE), "sample among the fewest likeliest ids whose share reaches X"},
    {"--no-cache", NULL, ONLY(COMPILE) | ONLY(GENERATE) | ONLY(PLAN),
     "compute the whole text again for each new token"},
    {"--collectives", "A,B", ONLY(BENCH_COMM), "all-reduce, all-gather or reduce-scatter (default: all)"},
    {"--min-bytes", "BYTES", ONLY(BENCH_COMM), "the first size, such as 512, 64K, 8M or 1G (default 8)"},
    {"--max-bytes", "BYTES", ONLY(BENCH_COMM), "the limit of the sizes (default 64M)"},
    {"--factor", "N", ONLY(BENCH_COMM), "from one size to the next (default 2)"},
    {"--iterations", "N", ONLY(BENCH_COMM), "timed at each size (default: 500 to 20, by size)"},
    {"--json", NULL, ONLY(BENCH_COMM), "print JSON instead of tables"},
    {"-o", "FILE", ONLY(BENCH_COMM), "write a machine file with the measured links, for --machine"},
    {"--machine", "NAME|FILE", ONLY(BENCH_COMM), "where its other figures come from (default: cpu or h100)"},
    {"--trace", "FILE", ONLY(RUN) | ONLY(TRAIN) | ONLY(GENERATE),
     "write a Chrome trace, and print the time by kernel"},
    {"--isolate-buffers", NULL, WITH_RUNS, "allocate each buffer apart, for memory checkers"},
    {"--tp", "N", WITH_MESH, "tensor-parallel degree (default 1)"},
    {"--dp", "N", WITH_MESH, "data-parallel degree (default 1)"},
    {"--zero", "0|1|2|3", WITH_MODEL, "split moments (1), gradients (2) and weights (3) over --dp"},
    {"--sequence-parallel", NULL, WITH_MODEL, "split norms, dropouts and residuals by tokens over --tp"},
    {"--no-rewrite", "A,B", WITH_MODEL,
     "switch off cancel, scatter, sum, move, merge, bucket, overlap or all"},
    {"--no-tuning", "A,B", WITH_MODEL,
     "switch off tensor-cores, split-kv, wide-access, one-pass-loss, multi-tensor, epilogue, graph, "
     "prefetch, "
     "own-matmul or all"},
    {"--tf32", NULL, WITH_MODEL, "let a GPU round the operands of f32 matmuls to TF32"},
    {"--auto", NULL, WITH_MODEL, "plan the layers that no shard line names"},
    {"--devices", "N", WITH_MODEL, "plan --tp, --dp, --zero and --recompute too, for this many devices"},
    {"--machine", "NAME|FILE", WITH_MODEL, "the hardware to plan for: cpu, a100, h100 or a machine file"},
    {"--memory", "BYTES", WITH_MODEL, "what a plan may use of each device"},
    {"-D", "NAME=VALUE", WITH_MODEL, "set a const or a dim; may be repeated"},
    {"--plan", "FILE", WITH_MODEL, "shard lines that replace the model's"},
    {"--fetch", "A,B", WITH_MODEL, "only these outputs"},
    {"--weights", "PATH", WITH_MODEL,
     "a safetensors file, index or folder (default: MODEL's own, or from --seed); may be repeated"},
    {"--random-weights", NULL, WITH_MODEL | ONLY(IMPORT),
     "draw the weights from --seed, even for a pretrained model"},
    {"--needs-weights", NULL, ONLY(COMPILE), "write a program that does not run without --weights"},
    {"--seed", "N", WITH_MODEL, "for weights, inputs and tokens that are drawn (default 0)"},
    {"--device", "cpu|cuda|auto", WITH_MESH | ONLY(IMPORT) | ONLY(DOCTOR),
     "auto, the default, takes a GPU if there is one"},
    {"--dtype", "f32|bf16|f16", WITH_MODEL, "of the computation (default f32)"},
    {"--config", "FILE", WITH_MODEL, "DeepSpeed's JSON; flags override it"},
    {"--step", "N", WITH_MODEL, "updates so far, for schedules and dropout masks (default 0)"},
    {"--threads", "N", WITH_MESH, "in all (default: every core)"},
    {"--timeout", "SECONDS", WITH_MESH, "how long ranks wait for a silent one (default 600)"},
    {"--launcher", "NAME", WITH_JOB, "auto (the default), none, torchrun, paddle, mpirun, mpich or srun"},
    {"--address", "HOST[:PORT]", WITH_JOB, "where rank 0 awaits the others (default: the launcher's)"},
};

static bool is_help(const char *word) {
    return strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0;
}

static void print_overview(FILE *stream) {
    fputs("usage: shardc COMMAND [MODEL] [OPTIONS]\n\n"
          "Compiles a model written for one device into a program for any number of ranks.\n\n",
          stream);
    for (const CliCommand *command = COMMANDS; command < COMMANDS + COMMAND_COUNT; command++)
        fprintf(stream, "  %-10s %s\n", command->name, command->summary);
    fputs("\nMODEL is a .sg file, a compiled program, a Hugging Face folder, or a name in the Hugging Face "
          "cache.\n"
          "'shardc COMMAND --help' lists its options; 'shardc --version' gives the version.\n",
          stream);
}

static int print_help(CommandId id) {
    printf("usage: shardc %s%s\n\n%s.\n\n", COMMANDS[id].name, COMMANDS[id].usage, COMMANDS[id].summary);
    for (const Flag *flag = FLAGS; flag < FLAGS + COUNT_OF(FLAGS); flag++)
        if (flag->commands >> id & 1)
            printf("  %s %-*s %s\n", flag->flag, 26 - (int)strlen(flag->flag), flag->value ? flag->value : "",
                   flag->help);
    return 0;
}

static int report_unknown(const char *kind, const Suggestion *suggestion) {
    if (suggestion->best)
        return report_usage("there is no %s '%s'; did you mean '%s'?", kind, suggestion->wanted,
                            suggestion->best);
    return report_usage("there is no %s '%s'", kind, suggestion->wanted);
}

static bool is_data_flag(const char *flag) {
    static const char *const flags[] = {"--inputs",    "--input",     "--tokens", "--collectives",
                                        "--min-bytes", "--max-bytes", "--factor", "--iterations"};
    for (int i = 0; i < COUNT_OF(flags); i++)
        if (strcmp(flag, flags[i]) == 0)
            return true;
    return false;
}

const char *next_value(const Arguments *arguments, const char *flag, int *index) {
    while (*index < arguments->given_count)
        if (strcmp(arguments->given[(*index)++].flag, flag) == 0)
            return arguments->given[*index - 1].value;
    return NULL;
}

static int store(Arguments *arguments, const char *flag, const char *value) {
    // A second value of those that are `single` could be meant to add to the first, which it cannot.
    const struct {
        const char *flag, **field;
        bool is_option, single;
    } texts[] = {
        {"-o", &arguments->output, false, false},      {"--stage", &arguments->stage, false, false},
        {"--emit", &arguments->emit, false, true},     {"--log", &arguments->log, false, false},
        {"--plot", &arguments->plot, false, false},    {"--html", &arguments->html, false, false},
        {"--plan", &arguments->plan, true, true},      {"--config", &arguments->config, true, true},
        {"--grad", &arguments->grad, true, true},      {"--save", &arguments->save, true, false},
        {"--resume", &arguments->resume, true, false}, {"--trace", &arguments->trace, true, false},
    };
    arguments->given[arguments->given_count++] = (DataFlag){flag, value};
    for (int i = 0; i < COUNT_OF(texts); i++) {
        const char *earlier = *texts[i].field;
        if (strcmp(flag, texts[i].flag) != 0)
            continue;
        if (texts[i].single && earlier && value && strcmp(earlier, value) != 0)
            return report_usage("%s is given twice, as %s and as %s, but there can be only one", flag,
                                earlier, value);
        *texts[i].field = value;
        if (!texts[i].is_option)
            return 0;
    }
    arguments->overwrites |= strcmp(flag, "--overwrite") == 0;
    arguments->resumes_saved |= strcmp(flag, "--auto-resume") == 0;
    if (strcmp(flag, "--json") == 0)
        arguments->json = true;
    else if (strcmp(flag, "--weights") == 0)
        return report(shardc_options_set(arguments->options, "needs-weights", NULL));
    else if (is_data_flag(flag))
        arguments->data[arguments->data_count++] = (DataFlag){flag, value};
    else
        return report(shardc_options_set(arguments->options, flag + strspn(flag, "-"), value));
    return 0;
}

// What follows the flag in its word, as in --tp=2 and -Dwidth=8; "" if the word is just the flag; else NULL.
static const char *after_flag(const char *word, const char *flag) {
    size_t length = strlen(flag);
    if (strncmp(word, flag, length) != 0)
        return NULL;
    return flag[1] == 'D' || word[length] == '\0' || word[length] == '=' ? word + length : NULL;
}

static int parse_flag(Arguments *arguments, int count, char **words, int *index) {
    const char *word = words[*index];
    Suggestion suggestion = {.wanted = word};
    const Flag *foreign = NULL;
    for (const Flag *flag = FLAGS; flag < FLAGS + COUNT_OF(FLAGS); flag++) {
        bool applies = flag->commands >> arguments->command & 1;
        const char *rest = after_flag(word, flag->flag);
        if (applies)
            suggestion_offer(&suggestion, flag->flag);
        foreign = rest ? flag : foreign;
        if (!rest || !applies)
            continue;
        if (!flag->value)
            return rest[0] ? report_usage("%s takes no value", flag->flag)
                           : store(arguments, flag->flag, NULL);
        const char *value = rest[0] ? rest + (rest[0] == '=') : *index + 1 < count ? words[++*index] : "";
        if (!value[0] || (!rest[0] && strncmp(value, "--", 2) == 0))
            return report_usage("%s needs a value: %s", flag->flag, flag->value);
        return store(arguments, flag->flag, value);
    }
    if (foreign)
        return report_usage("%s does not take %s", COMMANDS[arguments->command].name, foreign->flag);
    return report_unknown("option", &suggestion);
}

static int parse_command(int count, char **words, Arguments *arguments) {
    for (int i = 2; i < count && strcmp(words[i], "--") != 0; i++)
        if (is_help(words[i]))
            return print_help(arguments->command);
    bool takes_model = (WITH_MODEL | ONLY(IMPORT)) >> arguments->command & 1, flags_ended = false;
    for (int i = 2, status = 0; i < count; i++) {
        if (!flags_ended && strcmp(words[i], "--") == 0)
            flags_ended = true;
        else if (!flags_ended && words[i][0] == '-')
            status = parse_flag(arguments, count, words, &i);
        else if (takes_model && !arguments->model)
            arguments->model = words[i];
        else
            status = report_usage("unexpected argument '%s'", words[i]);
        if (status)
            return status;
    }
    return takes_model && !arguments->model ? report_usage("%s needs a MODEL", words[1]) : PARSED;
}

int parse_arguments(int count, char **words, Arguments *arguments) {
    if (count < 2) {
        print_overview(stderr);
        return SHARDC_BAD_USAGE;
    }
    bool wants_help = is_help(words[1]) || strcmp(words[1], "help") == 0;
    if (wants_help && count == 2) {
        print_overview(stdout);
        return 0;
    }
    if (strcmp(words[1], "--version") == 0) {
        printf("shardc %s\n", shardc_version());
        return 0;
    }
    Suggestion suggestion = {.wanted = words[1 + wants_help]};
    for (arguments->command = 0; arguments->command < COMMAND_COUNT; arguments->command++) {
        if (strcmp(suggestion.wanted, COMMANDS[arguments->command].name) == 0)
            return wants_help ? print_help(arguments->command) : parse_command(count, words, arguments);
        suggestion_offer(&suggestion, COMMANDS[arguments->command].name);
    }
    return report_unknown("command", &suggestion);
}
