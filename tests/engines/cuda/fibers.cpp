// Runs a kernel's threads as fibers. Each warp, and each block, runs as far ahead of the others as barriers allow,
// first to last or last to first, so that a missing barrier shows as a wrong result.

#include <sys/mman.h>
#include <ucontext.h>

#include <cstring>
#include <deque>
#include <memory>
#include <vector>

#include "fibers.h"

Index threadIdx, blockIdx, gridDim;
char* shared;

namespace {
constexpr int WARP = 32, STACK_BYTES = 1 << 16, ROOM = 1 << 18;
constexpr char POISON = -1;  // NaN, as a float
enum Status { READY, AT_SHUFFLE, AT_BARRIER, SPINNING, DONE };

struct Fiber {
    ucontext_t context;
    Status status;
    unsigned long long value;
};

ucontext_t scheduler;
Fiber* current;
unsigned long long exchanged[WARP];
void (*kernel)(const unsigned long long*);
const unsigned long long* arguments;
bool backwards;

void pause_at(Status status) {
    current->status = status;
    swapcontext(&current->context, &scheduler);
}

int in_order(int position, int count) { return backwards ? count - 1 - position : position; }

bool all_are(const Fiber* fibers, int count, Status status) {
    for (int k = 0; k < count; ++k)
        if (fibers[k].status != status) return false;
    return true;
}

struct Block {
    unsigned number;
    std::vector<Fiber> fibers;
    std::unique_ptr<char[]> stacks;
    int shared_bytes;
    char* pages = (char*)mmap(nullptr, 2 * ROOM, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char* memory = pages + ROOM - shared_bytes;  // to read or write past its end is a fault, as on a GPU

    Block(int threads, int shared_bytes)
        : fibers(threads), stacks(new char[threads * STACK_BYTES]), shared_bytes(shared_bytes) {
        mprotect(pages, ROOM, PROT_READ | PROT_WRITE);
    }
    ~Block() { munmap(pages, 2 * ROOM); }

    void start(unsigned index) {
        number = index;
        std::memset(memory, POISON, shared_bytes);
        for (size_t k = 0; k < fibers.size(); ++k) {
            getcontext(&fibers[k].context);
            fibers[k].context.uc_stack = {stacks.get() + k * STACK_BYTES, 0, STACK_BYTES};
            makecontext(&fibers[k].context, [] { kernel(arguments), pause_at(DONE); }, 0);
            fibers[k].status = READY;
        }
    }

    void run_warp(Fiber* warp) {
        while (true) {
            for (int lane = 0; lane < WARP; ++lane) {
                current = warp + in_order(lane, WARP);
                if (current->status != READY && current->status != SPINNING) continue;
                threadIdx.x = current - fibers.data();
                swapcontext(&scheduler, &current->context);
            }
            if (!all_are(warp, WARP, AT_SHUFFLE)) return;
            for (int lane = 0; lane < WARP; ++lane) exchanged[lane] = warp[lane].value, warp[lane].status = READY;
        }
    }

    // Runs until it ends, or waits for other blocks. Says whether it got past a barrier.
    bool run() {
        blockIdx.x = number, shared = memory;
        const int threads = fibers.size();
        for (bool moved = false;; moved = true) {
            for (int warp = 0; warp < threads / WARP; ++warp) run_warp(&fibers[in_order(warp, threads / WARP) * WARP]);
            if (!all_are(fibers.data(), threads, AT_BARRIER)) return moved;
            for (Fiber& fiber : fibers) fiber.status = READY;
        }
    }
};
}  // namespace

void __syncthreads() { pause_at(AT_BARRIER); }

const unsigned long long* exchange(unsigned long long value) {
    current->value = value;
    pause_at(AT_SHUFFLE);
    return exchanged;
}

unsigned load_and_acquire(const unsigned* counter) {
    pause_at(SPINNING);
    return *counter;
}

// Only a cooperative launch has its blocks on the machine together. It returns 1 for a deadlock.
extern "C" int launch(decltype(kernel) function, const unsigned long long* values, int blocks, int threads,
                      int shared_bytes, bool cooperative, bool last_first) {
    kernel = function, arguments = values, backwards = last_first, gridDim.x = blocks;
    std::deque<Block> resident;
    for (int k = 0; k < (cooperative ? blocks : 1); ++k) resident.emplace_back(threads, shared_bytes);
    for (int started = 0; started < blocks;) {
        for (Block& block : resident) block.start(in_order(started++, blocks));
        for (int idle_rounds = 0; idle_rounds < 2; ++idle_rounds)
            for (Block& block : resident)
                if (block.run()) idle_rounds = -1;
        for (Block& block : resident)
            if (!all_are(block.fibers.data(), threads, DONE)) return 1;
    }
    return 0;
}
