// The loops that a block runs over its tile. Each sum has a fixed order, so results repeat bit for bit.

constexpr int WARP = 32;

// Where a tile starts, and the size of the whole matrix, which may end inside the tile.
struct Tile {
    int top, left, rows, columns;
    bool rows_fit = false, columns_fit = false;  // whether it is known not to, which spares the checks
};

// threadIdx.x, in a form whose range the compiler knows inside any function.
DEVICE uint32 thread_number() { return threadIdx.x % THREADS; }

// `load(i, j)` reads what an element needs, and returns a function that computes and stores the results. That lets a
// thread wait for the loads of several elements at once, and in a small tile also during `meanwhile`.
template <int ROWS, int COLUMNS, class Load, class Meanwhile>
DEVICE void each(Tile tile, Load load, Meanwhile meanwhile) {
    constexpr int SIZE = ROWS * COLUMNS;
    const auto begin = [&](uint32 element) {
        const int i = tile.top + element % ROWS, j = tile.left + element / ROWS;
        const bool exists = element < SIZE && (tile.rows_fit || i < tile.rows) && (tile.columns_fit || j < tile.columns);
        const auto finish = load(exists ? i : tile.top, exists ? j : tile.left);
        return [=] { if (exists) finish(); };
    };
    constexpr int AT_ONCE = SIZE <= THREADS ? 1 : SIZE <= 2 * THREADS ? 2 : ELEMENTS_AT_ONCE;
    const auto several = [&](uint32 first, auto between) {
        const auto a = begin(first);
        if constexpr (AT_ONCE == 1) {
            between(), a();
        } else if constexpr (AT_ONCE == 2) {
            const auto b = begin(first + THREADS);
            between(), a(), b();
        } else {
            const auto b = begin(first + THREADS), c = begin(first + 2 * THREADS), d = begin(first + 3 * THREADS);
            between(), a(), b(), c(), d();
        }
    };
    if constexpr (SIZE <= AT_ONCE * THREADS) {
        several(thread_number(), meanwhile);
    } else {
        meanwhile();
        const int end = ROWS * minimum(COLUMNS, tile.columns - tile.left);
#pragma unroll 1
        for (int first = thread_number(); first < end; first += AT_ONCE * THREADS) several(first, [] {});
    }
}

template <int ROWS, int COLUMNS, class Load> DEVICE void each(Tile tile, Load load) {
    if (thread_number() < ROWS * COLUMNS) each<ROWS, COLUMNS>(tile, load, [] {});
}

// Combines the values of the lanes of a warp whose numbers differ in the bits from FIRST up to LIMIT.
template <int FIRST, int LIMIT, class T, class Combine> DEVICE T across_lanes(T value, Combine combine) {
#pragma unroll
    for (int bit = FIRST; bit < LIMIT; bit *= 2) value = combine(value, __shfl_xor_sync(~0u, value, bit));
    return value;
}

// Combines the terms first, first + STRIDE, ... below `length`, with the loads of AT_ONCE on their way together.
template <int STRIDE, int AT_ONCE, class T, class Combine, class Term>
DEVICE T fold(int first, int length, T total, Combine combine, Term term) {
#pragma unroll 1
    for (int done = 0; done < length; done += AT_ONCE * STRIDE) {
        T terms[AT_ONCE];
#pragma unroll
        for (int k = 0; k < AT_ONCE; ++k) terms[k] = term(minimum(done + first + k * STRIDE, length - 1));
#pragma unroll
        for (int k = 0; k < AT_ONCE; ++k) total = done + first + k * STRIDE < length ? combine(total, terms[k]) : total;
    }
    return total;
}

// Reduces each column of the tile over `length` terms, with LANES threads of a warp to a column.
template <int COLUMNS, int LANES, int AT_ONCE, class T, class Combine, class Term, class Store>
DEVICE void reduce_down(Tile tile, int length, T neutral, Combine combine, Term term, Store store) {
    const int end = minimum(tile.left + COLUMNS, tile.columns), lane = thread_number() % LANES;
    // A warp stays in the loop as a whole, since a shuffle needs all its lanes.
#pragma unroll 1
    for (int first = tile.left + thread_number() / WARP * (WARP / LANES); first < end; first += THREADS / LANES) {
        const int j = first + thread_number() % WARP / LANES, safe = minimum(j, end - 1);
        T total = fold<LANES, AT_ONCE>(lane, length, neutral, combine, [&](int i) { return term(i, safe); });
        total = across_lanes<1, LANES>(total, combine);
        if (lane == 0 && j < end) store(0, j, total);
    }
}

// Reduces each of the tile's rows, of which there are a power of two up to a warp's size, over `length` terms.
template <int ROWS, int AT_ONCE, class T, class Combine, class Term, class Store>
DEVICE void reduce_across(Tile tile, int length, T neutral, Combine combine, Term term, Store store) {
    T* of_warps = (T*)shared;
    const int i = tile.top + thread_number() % ROWS, safe = minimum(i, tile.rows - 1);
    const auto in_row = [&](int j) { return term(safe, j); };
    T total = fold<THREADS / ROWS, AT_ONCE>(thread_number() / ROWS, length, neutral, combine, in_row);
    total = across_lanes<ROWS, WARP>(total, combine);
    __syncthreads();
    of_warps[thread_number()] = total;
    __syncthreads();
    if (thread_number() < ROWS && i < tile.rows) {
        for (int warp = 1; warp < THREADS / WARP; ++warp) total = combine(total, of_warps[thread_number() + warp * WARP]);
        store(i, 0, total);
    }
}

// Column c of `sums` gets the terms j for which index(j) = c. Each column has one warp, which adds them in turn.
template <int ROWS, int COLUMNS, class T, int LD, class Index, class Term>
DEVICE void scatter(Tile tile, int length, Matrix<T, LD> sums, Index index, Term term) {
    each<ROWS, COLUMNS>(tile, [&](int i, int c) { return [=] { sums(i, c) = 0; }; });
    __syncthreads();
    const int lane = thread_number() % WARP;
    for (int first = 0; first < length; first += WARP) {
        const int c = first + lane < length ? clamp(index(first + lane), tile.columns) : -1;
        const bool is_own = c >= tile.left && c < tile.left + COLUMNS && c % (THREADS / WARP) == thread_number() / WARP;
        for (uint32 own = __ballot_sync(~0u, is_own); own; own &= own - 1) {
            const int finder = __ffs(own) - 1, column = __shfl_sync(~0u, c, finder);
            for (int i = lane; i < ROWS; i += WARP) sums(i, column) += term(i, first + finder);
        }
    }
}

// The same for few columns and many terms, where all threads share the terms of one element after another.
template <int LANES, int COLUMNS, class T, int LD, class Index, class Term>
DEVICE void scatter_few(Tile tile, int length, Matrix<T, LD> sums, Index index, Term term) {
#pragma unroll 1
    for (int c = tile.left; c < minimum(tile.left + COLUMNS, tile.columns); ++c)
#pragma unroll 1
        for (int top = 0; top < tile.rows; top += LANES)
            reduce_across<LANES, 8>(
                {top, 0, tile.rows, 1}, length, T(0), [](T a, T b) { return a + b; },
                [&](int i, int j) { return clamp(index(j), tile.columns) == c ? term(i, j) : T(0); },
                [&](int i, int, T total) { sums(i, c) = total; });
}

// Makes the tile's examples dense. Column j is the row `start + j` of `rows`.
template <int ROWS, int COLUMNS, class T, int LD>
DEVICE void densify(Tile tile, Sparse<T> rows, int start, Matrix<T, LD> dense) {
    each<ROWS, COLUMNS>(tile, [&](int i, int j) { return [=] { dense(i, j) = 0; }; });
    __syncthreads();
    for (int j = tile.left + thread_number() / WARP; j < minimum(tile.left + COLUMNS, tile.columns); j += THREADS / WARP)
        for (int64 k = rows.starts[start + j] + thread_number() % WARP; k < rows.starts[start + j + 1]; k += WARP)
            dense(rows.features[k], j) = rows.values[k];
}
