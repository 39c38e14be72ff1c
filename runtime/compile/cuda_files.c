#include "runtime/compile/cuda_files.h"

#include "runtime/compile/environments.h"
#include "support/folder.h"

#include <dlfcn.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAJOR_COUNT = NEWEST_CUDA - OLDEST_CUDA + 1, RECORD_BYTES = 1 << 24 };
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
};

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
