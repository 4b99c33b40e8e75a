/* A stand-in for libnvidia-ml.so.1. The test defines CARDS, and may define:
 *   OLD=1 or OLD=2   only that version of the calls for processes, and the first for memory
 *   WIDE=1           entries of 32 bytes for processes; WIDE=0 is a later driver, with 24 again
 *   INIT=statement   what happens as NVML starts
 *   DRIVER="text"    the driver's version
 *   FIRST_PID_FILE   a file that holds an id for the first process, once it exists
 */
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

typedef unsigned long long u64;
enum { OK = 0, INVALID = 2, NOT_SUPPORTED = 3, NO_PERMISSION = 4, NOT_FOUND = 6, TOO_SMALL = 7, LOST = 15 };
#define MIB(n) ((u64)(n) << 20)
#define NO_BYTES (~0ULL)

typedef struct Card {
    const char *name, *uuid;
    unsigned bus, major, minor, cores;
    u64 total, reserved, used;
    int handle_error, memory_error;
    /* Memory calls that succeed before the card is lost; 0 for all. */
    int calls_left;
    /* Processes 100, 101 and so on, each with the same bytes. The first also draws. */
    unsigned processes;
    u64 bytes_each;
    /* With MIG, the slices in places 1 and 3. */
    struct Card *slices;
} Card;

static Card cards[] = {CARDS};

int nvmlInit_v2(void) {
#ifdef INIT
    INIT;
#endif
    return OK;
}
int nvmlInitWithFlags(unsigned flags) { return nvmlInit_v2(); }
#ifdef DRIVER
int nvmlSystemGetDriverVersion(char *out, unsigned size) { snprintf(out, size, "%s", DRIVER); return OK; }
#endif
int nvmlShutdown(void) { return OK; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = sizeof cards / sizeof *cards; return OK; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, Card **card) {
    if (index >= sizeof cards / sizeof *cards) return INVALID;
    *card = &cards[index];
    return cards[index].handle_error;
}
int nvmlDeviceGetName(Card *card, char *out, unsigned size) { snprintf(out, size, "%s", card->name); return OK; }
int nvmlDeviceGetUUID(Card *card, char *out, unsigned size) { snprintf(out, size, "%s", card->uuid); return OK; }
int nvmlDeviceGetCudaComputeCapability(Card *card, int *major, int *minor) {
    *major = card->major, *minor = card->minor;
    return OK;
}
int nvmlDeviceGetNumGpuCores(Card *card, unsigned *cores) { *cores = card->cores; return card->cores ? OK : NOT_SUPPORTED; }
int nvmlDeviceGetMaxClockInfo(Card *card, int clock, unsigned *mhz) { *mhz = 1500; return OK; }

typedef struct { char legacy[16]; unsigned domain, bus, device, id, subsystem; char text[32]; } Pci;
int nvmlDeviceGetPciInfo_v3(Card *card, Pci *pci) { *pci = (Pci){.bus = card->bus}; return OK; }

int nvmlDeviceGetMigMode(Card *card, unsigned *current, unsigned *pending) {
    *current = *pending = 1;
    return card->slices ? OK : NOT_SUPPORTED;
}
int nvmlDeviceGetMaxMigDeviceCount(Card *card, unsigned *count) { *count = 7; return OK; }
int nvmlDeviceGetMigDeviceHandleByIndex(Card *card, unsigned place, Card **slice) {
    if (place != 1 && place != 3) return NOT_FOUND;
    *slice = &card->slices[place / 2];
    return OK;
}

static int memory_status(Card *card) {
    int status = card->memory_error;
    if (card->calls_left && !--card->calls_left) card->memory_error = LOST;
    return status;
}
typedef struct { u64 total, free, used; } Memory1;
int nvmlDeviceGetMemoryInfo(Card *card, Memory1 *out) {
    *out = (Memory1){card->total, card->total - card->reserved - card->used, card->reserved + card->used};
    return memory_status(card);
}

static unsigned pid(unsigned place) {
    unsigned id = 100 + place;
#ifdef FIRST_PID_FILE
    FILE *file = place ? NULL : fopen(FIRST_PID_FILE, "r");
    if (file) fscanf(file, "%u", &id), fclose(file);
#endif
    return id;
}
typedef struct { unsigned pid; u64 bytes; } Process1;
typedef struct { unsigned pid; u64 bytes; unsigned instance, compute_instance;
#if WIDE
    u64 protected_bytes;
#endif
} Process2;
#ifdef WIDE
int nvmlDeviceGetConfComputeMemSizeInfo(void) { return NOT_SUPPORTED; }
#if !WIDE
int nvmlDeviceGetRunningProcessDetailList(void) { return NOT_SUPPORTED; }
#endif
#endif
#define LIST(function, Entry, wanted)                                                      \
    int function(Card *card, unsigned *count, Entry *out) {                                \
        unsigned room = *count;                                                            \
        *count = (wanted);                                                                 \
        if (*count > room) return TOO_SMALL;                                               \
        for (unsigned i = 0; i < *count; i++) out[i] = (Entry){pid(i), card->bytes_each};  \
        return card->slices ? NO_PERMISSION : OK;                                          \
    }
LIST(nvmlDeviceGetComputeRunningProcesses, Process1, card->processes)

#if OLD != 1
LIST(nvmlDeviceGetComputeRunningProcesses_v2, Process2, card->processes)
#endif

#ifndef OLD
LIST(nvmlDeviceGetComputeRunningProcesses_v3, Process2, card->processes)
LIST(nvmlDeviceGetGraphicsRunningProcesses_v3, Process2, card->processes > 0)

typedef struct { unsigned version; u64 total, reserved, free, used; } Memory2;
int nvmlDeviceGetMemoryInfo_v2(Card *card, Memory2 *out) {
    if (out->version != (sizeof *out | 2 << 24)) return INVALID;
    *out = (Memory2){out->version, card->total, card->reserved, card->total - card->reserved - card->used, card->used};
    return memory_status(card);
}
#endif
