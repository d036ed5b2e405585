// Runs a kernel's threads as fibers. Each warp, and each block, runs as far ahead of the others as barriers allow,
// first to last or last to first, so that a missing barrier shows as a wrong result.

#include <ucontext.h>

#include <cstring>
#include <memory>
#include <vector>

#include "fibers.h"

Index threadIdx, blockIdx, gridDim;
char* shared;

namespace {
constexpr int WARP = 32, STACK_BYTES = 1 << 16, GUARD_BYTES = 256;
constexpr char POISON = -1;  // NaN, as a float
enum Status { READY, AT_SHUFFLE, AT_BARRIER, SPINNING, DONE };
enum Outcome { FINE, DEADLOCK, OVERRAN_SHARED_MEMORY };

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
    std::vector<char> memory;
    std::unique_ptr<char[]> stacks;

    Block(int threads, int shared_bytes)
        : fibers(threads), memory(shared_bytes + GUARD_BYTES), stacks(new char[threads * STACK_BYTES]) {}

    void start(unsigned index) {
        number = index;
        std::memset(memory.data(), POISON, memory.size());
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
        blockIdx.x = number, shared = memory.data();
        const int threads = fibers.size();
        for (bool moved = false;; moved = true) {
            for (int warp = 0; warp < threads / WARP; ++warp) run_warp(&fibers[in_order(warp, threads / WARP) * WARP]);
            if (!all_are(fibers.data(), threads, AT_BARRIER)) return moved;
            for (Fiber& fiber : fibers) fiber.status = READY;
        }
    }

    Outcome outcome() const {
        for (size_t k = memory.size() - GUARD_BYTES; k < memory.size(); ++k)
            if (memory[k] != POISON) return OVERRAN_SHARED_MEMORY;
        return all_are(fibers.data(), fibers.size(), DONE) ? FINE : DEADLOCK;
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

// Only a cooperative launch has its blocks on the machine together.
extern "C" int launch(decltype(kernel) function, const unsigned long long* values, int blocks, int threads,
                      int shared_bytes, bool cooperative, bool last_first) {
    kernel = function, arguments = values, backwards = last_first, gridDim.x = blocks;
    std::vector<Block> resident;
    for (int k = 0; k < (cooperative ? blocks : 1); ++k) resident.emplace_back(threads, shared_bytes);
    for (int started = 0; started < blocks;) {
        for (Block& block : resident) block.start(in_order(started++, blocks));
        for (int idle_rounds = 0; idle_rounds < 2; ++idle_rounds)
            for (Block& block : resident)
                if (block.run()) idle_rounds = -1;
        for (Block& block : resident)
            if (block.outcome() != FINE) return block.outcome();
    }
    return FINE;
}
