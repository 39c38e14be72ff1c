#include "runtime/compile/compile.h"

#include "support/file.h"

#include <dlfcn.h>
#include <glob.h>
#include <link.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAJOR_COUNT = NEWEST_CUDA - OLDEST_CUDA + 1, RECORD_BYTES = 1 << 24, SETTINGS_BYTES = 1 << 16 };
#define NCCL_RECORD "nvidia_nccl_cu%d-*.dist-info"

// A library for one major version of CUDA.
typedef struct {
    const char *file, *wheel;
    const char *folder; // the wheel's, under nvidia/
} LibraryRelease;

typedef struct {
    const char *title, *otherwise;
    LibraryRelease releases[MAJOR_COUNT]; // from the oldest
    const char *companions;               // which it opens by name alone, and so may not find beside itself
} LibraryFacts;

#define TOOLKIT "install the CUDA toolkit and add its lib64 folder to LD_LIBRARY_PATH"

static const LibraryFacts LIBRARIES[] = {
    [CUDA_NVRTC] = {"NVRTC",
                    TOOLKIT,
                    {{"libnvrtc.so.12", "nvidia-cuda-nvrtc-cu12", "cuda_nvrtc"},
                     {"libnvrtc.so.13", "nvidia-cuda-nvrtc==13.*", "cu13"}},
                    "libnvrtc-builtins.so.*"},
    [CUDA_CUBLASLT] = {"cuBLASLt",
                       TOOLKIT,
                       {{"libcublasLt.so.12", "nvidia-cublas-cu12", "cublas"},
                        {"libcublasLt.so.13", "nvidia-cublas==13.*", "cu13"}},
                       NULL},
    [CUDA_NCCL] = {"NCCL",
                   "install NCCL 2.14 or later (the package libnccl2), or let the ranks share one GPU with "
                   "CUDA_VISIBLE_DEVICES=0",
                   {{"libnccl.so.2", "nvidia-nccl-cu12", "nccl"},
                    {"libnccl.so.2", "nvidia-nccl-cu13", "nccl"}},
                   NULL},
    [CUDA_CUDNN] = {"cuDNN",
                    "install cuDNN 9.19 or later and add its folder to LD_LIBRARY_PATH",
                    {{"libcudnn.so.9", "nvidia-cudnn-cu12", "cudnn"},
                     {"libcudnn.so.9", "nvidia-cudnn-cu13", "cudnn"}},
                    "libcudnn_{graph,engines_*,heuristic}.so.9"},
};

// Where pip, conda or CUDA's toolkit puts libraries, beyond the places of the dynamic linker.
typedef struct {
    const char *path;
    bool has_packages; // Python's, as site-packages has; otherwise it has libraries
} SearchFolder;

typedef VEC(SearchFolder) SearchFolders;

// The entries of a variable such as PATH, but for the empty ones.
static Names variable_entries(Context *context, const char *variable) {
    const char *value = secure_getenv(variable);
    return names_split(context, value ? value : "", ":");
}

static void free_matches(void *matches) {
    globfree(matches);
}

// The paths in `folder` that fit a pattern of glob's, in order.
static Names paths_matching(Context *context, const char *folder, const char *pattern) {
    Text whole = {.context = context};
    for (const char *letter = folder; *letter; letter++)
        text_printf(&whole, "%s%c", strchr("\\*?[{", *letter) ? "\\" : "", *letter);
    text_printf(&whole, "/%s", pattern);
    glob_t *matches = NEW(context, glob_t);
    defer(context, free_matches, matches);
    if (glob(text_string(&whole), GLOB_BRACE, NULL, matches) == GLOB_NOSPACE)
        throw_error(context, "out of memory");
    return (Names){(const char **)matches->gl_pathv, (int)matches->gl_pathc, (int)matches->gl_pathc};
}

// Only absolute paths count, so that nothing depends on the working directory. A folder that all users share,
// such as /tmp, is never taken for an environment.
static bool may_search(const char *folder) {
    const mode_t shared = S_ISVTX | S_IWOTH;
    struct stat status;
    return folder && folder[0] == '/' && stat(folder, &status) == 0 && (status.st_mode & shared) != shared;
}

static void add_site(Context *context, SearchFolders *places, const char *site) {
    if (may_search(site))
        VEC_PUSH(context, places, (SearchFolder){site, true});
}

static void add_sites(Context *context, SearchFolders *places, const char *prefix) {
    if (!may_search(prefix))
        return;
    Names sites = paths_matching(context, prefix, "{lib,lib64,local/lib}/python3*/{site,dist}-packages");
    VEC_EACH (site, &sites)
        add_site(context, places, *site);
}

// The environment whose packages a virtual one sees too, or NULL.
static const char *base_of(Context *context, const char *prefix) {
    static const char home[] = "\nhome = ";
    const char *path = path_in(context, prefix, "pyvenv.cfg");
    if (access(path, R_OK) != 0)
        return NULL;
    char *settings = format_string(context, "\n%s", (char *)file_read(context, path, SETTINGS_BYTES).data);
    char *line = strstr(settings, home);
    if (!line || !strstr(settings, "\ninclude-system-site-packages = true"))
        return NULL;
    line += strlen(home);
    return path_folder(context, strsep(&line, "\n"));
}

static void add_prefix(Context *context, SearchFolders *places, const char *prefix) {
    if (!may_search(prefix))
        return;
    add_sites(context, places, prefix);
    add_sites(context, places, base_of(context, prefix));
    VEC_PUSH(context, places, (SearchFolder){path_in(context, prefix, "lib64"), false});
    VEC_PUSH(context, places, (SearchFolder){path_in(context, prefix, "lib"), false});
}

// The program or the library that holds this code.
static const char *own_file(Context *context) {
    static const char anchor;
    struct link_map *object = NULL;
    if (!dladdr1(&anchor, &(Dl_info){0}, (void **)&object, RTLD_DL_LINKMAP) || object->l_name[0])
        return object ? object->l_name : "";
    const char *program = path_resolved(context, "/proc/self/exe");
    return program ? program : "";
}

// As in PREFIX/bin/shardc, PREFIX/lib/libshardc.so and SITE/shardc/libshardc.so. `pip install --target SITE`
// makes SITE/bin/shardc.
static void add_own(Context *context, SearchFolders *places) {
    const char *file = own_file(context), *folder = path_folder(context, file),
               *root = path_folder(context, folder);
    bool is_command = ends_with(folder, "/bin");
    if (is_command ? paths_matching(context, root, "shardc/libshardc.so").count
                   : ends_with(file, "/shardc/libshardc.so"))
        add_site(context, places, root);
    else if (is_command || ends_with(folder, "/lib") || ends_with(folder, "/lib64"))
        add_prefix(context, places, root);
}

// Python's path, the environment that shardc is installed in, and the active ones.
static SearchFolders environments_in_use(Context *context) {
    SearchFolders places = {0};
    Names sites = variable_entries(context, "SHARDC_SITE_PACKAGES");
    VEC_EACH (site, &sites)
        add_site(context, &places, *site);
    sites = variable_entries(context, "PYTHONPATH");
    VEC_EACH (site, &sites)
        if (!folder_is_same(*site, "."))
            add_site(context, &places, *site);
    add_own(context, &places);
    add_prefix(context, &places, secure_getenv("VIRTUAL_ENV"));
    add_prefix(context, &places, secure_getenv("CONDA_PREFIX"));
    return places;
}

// The toolkit, and where pip installs without an active environment.
static SearchFolders other_environments(Context *context) {
    SearchFolders places = {0};
    static const char *const toolkits[] = {"CUDA_HOME", "CUDA_PATH", "NCCL_HOME"};
    for (int i = 0; i < COUNT_OF(toolkits); i++)
        add_prefix(context, &places, secure_getenv(toolkits[i]));
    add_prefix(context, &places, "/usr/local/cuda");
    const char *home = secure_getenv("HOME");
    add_sites(context, &places, may_search(home) ? path_in(context, home, ".local") : NULL);
    Names commands = variable_entries(context, "PATH");
    VEC_EACH (folder, &commands)
        if (access(path_in(context, *folder, "python3"), X_OK) == 0)
            add_sites(context, &places, path_folder(context, *folder));
    return places;
}

typedef struct {
    Context *context;
    const LibraryFacts *facts;
    Majors majors;
    const char *file; // the first that was found
} LibrarySearch;

#define EACH_MAJOR(major, search)                                                                     \
    for (int(major) = (search)->majors.newest; (major) >= (search)->majors.oldest && !(search)->file; \
         (major)--)

static const LibraryRelease *release(const LibrarySearch *search, int major) {
    return &search->facts->releases[major - OLDEST_CUDA];
}

static bool has_file(Context *context, const char *folder, const char *name) {
    return access(path_in(context, folder, name), R_OK) == 0;
}

static void try_file(LibrarySearch *search, const char *folder, int major) {
    if (has_file(search->context, folder, release(search, major)->file))
        search->file = path_in(search->context, folder, release(search, major)->file);
}

static void search_folder(LibrarySearch *search, const char *folder) {
    EACH_MAJOR (major, search)
        try_file(search, folder, major);
}

// Whether pip's record of that major version's wheel lists the file at its present size.
static bool is_recorded(const LibrarySearch *search, const char *site, int major) {
    Context *context = search->context;
    Names records = paths_matching(context, site, format_string(context, NCCL_RECORD "/RECORD", major));
    const char *file = format_string(context, "nvidia/nccl/lib/%s", release(search, major)->file);
    struct stat status;
    if (records.count == 0 || stat(path_in(context, site, file), &status) != 0)
        return false;
    return strstr(file_read(context, records.items[0], RECORD_BYTES).data,
                  format_string(context, ",%lld", (long long)status.st_size));
}

// NCCL for a later CUDA loads too, and fails only when it starts. Its wheels overwrite each other's file, so
// only pip's records tell which one that is.
static bool is_too_new(const LibrarySearch *search, const char *site) {
    int newest = search->majors.newest;
    return search->facts == &LIBRARIES[CUDA_NCCL] &&
           paths_matching(search->context, site, format_string(search->context, NCCL_RECORD, newest + 1))
               .count &&
           !is_recorded(search, site, newest);
}

static void search_places(LibrarySearch *search, SearchFolders places) {
    VEC_EACH (place, &places) {
        if (!place->has_packages)
            search_folder(search, place->path);
        else if (!is_too_new(search, place->path))
            EACH_MAJOR (major, search)
                try_file(search,
                         format_string(search->context, "%s/nvidia/%s/lib", place->path,
                                       release(search, major)->folder),
                         major);
    }
}

static void ask_linker(LibrarySearch *search, bool may_load) {
    EACH_MAJOR (major, search)
        search->file = library_find(release(search, major)->file, may_load);
}

// A copy that the program has loaded comes early, since a second NCCL would call into the first. Only a
// folder that brings a driver of its own, as a simulator's does, comes before it. Wheels come before the
// system's copies, which PyTorch would otherwise get in place of its own if it were imported later.
static void search_everywhere(LibrarySearch *search) {
    Context *context = search->context;
    Names path = variable_entries(context, "LD_LIBRARY_PATH");
    VEC_EACH (folder, &path)
        if (has_file(context, *folder, CUDA_DRIVER_FILE) && !has_file(context, *folder, "libc.so.6"))
            search_folder(search, *folder);
    ask_linker(search, false);
    VEC_EACH (folder, &path)
        search_folder(search, *folder);
    if (!search->file)
        search_places(search, environments_in_use(context));
    ask_linker(search, true);
    if (!search->file)
        search_places(search, other_environments(context));
}

static void load_companions(const LibrarySearch *search) {
    Context *context = search->context;
    Names companions = paths_matching(context, path_folder(context, search->file), search->facts->companions);
    VEC_EACH (companion, &companions)
        library_find(*companion, true);
}

const char *cuda_library_load(Context *context, CudaLibrary library, Majors majors,
                              const LibrarySymbol *symbols, int symbol_count, void *table) {
    LibrarySearch search = {context, &LIBRARIES[library], majors, NULL};
    search_everywhere(&search);
    if (search.file && search.facts->companions)
        load_companions(&search);
    const LibraryRelease *newest = release(&search, majors.newest);
    const char *advice =
        format_string(context, "%s%srun `pip install '%s'`, or %s", majors.reason ? majors.reason : "",
                      majors.reason ? ", so " : "", newest->wheel, search.facts->otherwise);
    // Without a file, the linker gives the reason.
    const char *files[] = {search.file ? search.file : newest->file, NULL};
    return library_load(context, &(Library){search.facts->title, advice, files, symbols, symbol_count},
                        table);
}

Majors cuda_driver_majors(Context *context) {
    void *driver = dlopen(CUDA_DRIVER_FILE, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    int (*get_version)(int *) = NULL, version = 0;
    *(void **)&get_version = driver ? dlsym(driver, "cuDriverGetVersion") : NULL;
    int major = get_version && get_version(&version) == 0 ? version / 1000 : 0;
    if (major < OLDEST_CUDA || major >= NEWEST_CUDA)
        return ANY_MAJOR;
    return (Majors){
        OLDEST_CUDA, major,
        format_string(context, "the driver supports only CUDA %d.%d", major, version % 1000 / 10)};
}
