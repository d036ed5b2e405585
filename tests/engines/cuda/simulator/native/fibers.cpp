// Runs a kernel's threads as fibers. Each warp, and each block, runs as far ahead of the others as barriers allow,
// first to last or last to first, so that a missing barrier shows as a wrong result.

#include "fibers.h"

#include <sys/mman.h>
#include <ucontext.h>

#include <cstring>
#include <deque>

#include "machine.h"

Index threadIdx, blockIdx, blockDim{1, 1, 1}, gridDim{1, 1, 1};
char* shared;

namespace {
constexpr int MOST_THREADS = 1024, SHARED_ROOM = 1 << 18;
constexpr int STACK_BYTES = (1 << 16) + 192;  // at a power of two, all stacks would fight for the same cache lines
constexpr char POISON = -1;                   // NaN, as a float
enum State { READY, AT_SHUFFLE, AT_BARRIER, SPINNING, DONE };

struct Fiber {
    void* registers[5];
    State state;
    unsigned long long value;
};

Fiber scheduler, *current;
unsigned long long exchanged[warpSize];
const Kernel* kernel;
void** arguments;

// swapcontext would make a system call each time.
[[gnu::noinline]] void jump_to(Fiber& fiber) { __builtin_longjmp(fiber.registers, 1); }
[[gnu::noinline]] void switch_fibers(Fiber& from, Fiber& to) {
    if (!__builtin_setjmp(from.registers)) jump_to(to);
}

void pause_at(State state) {
    current->state = state;
    switch_fibers(*current, scheduler);
}

void serve_launches() {
    while (true) pause_at(DONE), kernel->call(arguments);
}

[[gnu::noinline]] void start_fiber(Fiber& fiber, char* stack) {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {stack, 0, STACK_BYTES};
    makecontext(&context, serve_launches, 0);
    current = &fiber;
    if (!__builtin_setjmp(scheduler.registers)) setcontext(&context);
}

int in_order(int position, int count) { return machine.backwards ? count - 1 - position : position; }

int count_in(State state, const Fiber* fibers, int count) {
    int found = 0;
    for (int k = 0; k < count; ++k) found += fibers[k].state == state;
    return found;
}

// A barrier does not wait for threads that have ended.
bool release_if_all_at(State state, Fiber* fibers, int count) {
    const int waiting = count_in(state, fibers, count);
    if (!waiting || waiting + count_in(DONE, fibers, count) < count) return false;
    for (int k = 0; k < count; ++k)
        if (fibers[k].state == state) fibers[k].state = READY;
    return true;
}

char* map_pages(size_t bytes, int protection) {
    return (char*)mmap(nullptr, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

struct Block {
    Fiber fibers[MOST_THREADS];
    char* stacks = map_pages(MOST_THREADS * STACK_BYTES, PROT_READ | PROT_WRITE);
    char* pages = map_pages(2 * SHARED_ROOM, PROT_NONE);
    char* memory;
    unsigned number, fibers_started = 0;

    Block() { mprotect(pages, SHARED_ROOM, PROT_READ | PROT_WRITE); }
    ~Block() { munmap(stacks, MOST_THREADS * STACK_BYTES), munmap(pages, 2 * SHARED_ROOM); }

    void start(unsigned index, int shared_bytes) {
        number = index;
        memory = pages + SHARED_ROOM - shared_bytes;  // to read or write past its end is a fault, as on a GPU
        std::memset(memory, POISON, shared_bytes);
        for (unsigned& k = fibers_started; k < blockDim.x; ++k) start_fiber(fibers[k], stacks + k * STACK_BYTES);
        for (unsigned k = 0; k < blockDim.x; ++k) fibers[k].state = READY;
    }

    void run_warp(int first) {
        const int lanes = std::min<int>(warpSize, blockDim.x - first);
        while (true) {
            for (int lane = 0; lane < lanes; ++lane) {
                threadIdx.x = first + in_order(lane, lanes);
                current = fibers + threadIdx.x;
                if (current->state == READY || current->state == SPINNING) switch_fibers(scheduler, *current);
            }
            if (!release_if_all_at(AT_SHUFFLE, fibers + first, lanes)) return;
            for (int lane = 0; lane < lanes; ++lane) exchanged[lane] = fibers[first + lane].value;
        }
    }

    // Runs until it ends, or waits for other blocks. Says whether it got past a barrier.
    bool run() {
        blockIdx.x = number, shared = memory;
        const int warps = (blockDim.x + warpSize - 1) / warpSize;
        for (bool moved = false;; moved = true) {
            for (int warp = 0; warp < warps; ++warp) run_warp(in_order(warp, warps) * warpSize);
            if (!release_if_all_at(AT_BARRIER, fibers, blockDim.x)) return moved;
        }
    }

    bool has_ended() const { return count_in(DONE, fibers, blockDim.x) == (int)blockDim.x; }
};

std::deque<Block> blocks;  // kept from launch to launch, since fibers are slow to start

bool run_blocks(Grid grid) {
    const unsigned together = grid.is_cooperative ? grid.blocks : 1;
    while (blocks.size() < together) blocks.emplace_back();
    for (unsigned started = 0; started < grid.blocks;) {
        for (unsigned k = 0; k < together; ++k) blocks[k].start(in_order(started++, grid.blocks), grid.shared_bytes);
        for (unsigned idle_rounds = 0, ended = 0; ended < together; ++idle_rounds) {
            if (idle_rounds > 2) return false;
            for (unsigned k = ended = 0; k < together; ++k) {
                if (blocks[k].run()) idle_rounds = 0;
                ended += blocks[k].has_ended();
            }
        }
    }
    return true;
}
}  // namespace

void __syncthreads() { pause_at(AT_BARRIER); }

void spin() { pause_at(SPINNING); }

const unsigned long long* exchange(unsigned long long value) {
    current->value = value;
    pause_at(AT_SHUFFLE);
    return exchanged;
}

bool run_kernel(const Kernel& launched, void** values, Grid grid) {
    kernel = &launched, arguments = values, blockDim.x = grid.threads, gridDim.x = grid.blocks;
    if (!kernel->has_barriers) {
        for (blockIdx.x = 0; blockIdx.x < grid.blocks; ++blockIdx.x)
            for (threadIdx.x = 0; threadIdx.x < grid.threads; ++threadIdx.x) kernel->call(arguments);
        return true;
    }
    if (run_blocks(grid)) return true;
    blocks.clear();  // their fibers are in the middle of this kernel
    return false;
}
