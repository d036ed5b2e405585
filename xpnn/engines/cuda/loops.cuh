// The loops that a block runs over its tile. Each sum has a fixed order, so results repeat bit for bit.

constexpr int WARP = 32;

// Where a tile starts, and the size of the whole matrix, which may end inside the tile.
struct Tile {
    int top, left, rows, columns;
};

// `compute(i, j)` reads what it needs, and returns a function that stores the results. That lets a thread wait for
// the loads of several elements at once, although a store might overwrite what a later load reads.
template <int ROWS, int COLUMNS, class Compute> DEVICE void each(Tile tile, Compute compute) {
    constexpr int SIZE = ROWS * COLUMNS;
    const auto prepare = [&](int element) {
        const int i = tile.top + (uint32)element % ROWS, j = tile.left + (uint32)element / ROWS;
        const bool exists = element < SIZE && i < tile.rows && j < tile.columns;
        const auto store = compute(exists ? i : tile.top, exists ? j : tile.left);
        return [=] { if (exists) store(); };
    };
    const int end = ROWS * minimum(COLUMNS, tile.columns - tile.left);
    if constexpr (SIZE <= THREADS) {
        if (threadIdx.x < end) prepare(threadIdx.x)();
    } else if constexpr (SIZE <= 2 * THREADS) {
        const auto first = prepare(threadIdx.x), second = prepare(threadIdx.x + THREADS);
        first(), second();
    } else {
#pragma unroll 1
        for (int e = threadIdx.x; e < end; e += 4 * THREADS) {
            const auto a = prepare(e), b = prepare(e + THREADS);
            const auto c = prepare(e + 2 * THREADS), d = prepare(e + 3 * THREADS);
            a(), b(), c(), d();
        }
    }
}

// Starts to bring a tile into the first-level cache.
template <int ROWS, int COLUMNS, class T, int LD> DEVICE void prefetch(Tile tile, Matrix<T, LD> matrix) {
    constexpr int SECTOR = 32 / sizeof(T), DOWN = (ROWS + SECTOR - 1) / SECTOR;
#pragma unroll
    for (int first = 0; first < DOWN * COLUMNS; first += THREADS) {
        const uint32 e = first + threadIdx.x;
        const int i = tile.top + e % DOWN * SECTOR, j = tile.left + e / DOWN;
        if (e < DOWN * COLUMNS && i < tile.rows && j < tile.columns) fetch(&matrix(i, j));
    }
}

// Combines the values of the lanes of a warp whose numbers differ in the bits from FIRST up to LIMIT.
template <int FIRST, int LIMIT, class T, class Combine> DEVICE T across_lanes(T value, Combine combine) {
#pragma unroll
    for (int bit = FIRST; bit < LIMIT; bit *= 2) value = combine(value, __shfl_xor_sync(~0u, value, bit));
    return value;
}

// Reduces each column of the tile over LENGTH terms, with LANES threads of a warp to a column.
template <int COLUMNS, int LENGTH, int LANES, class T, class Combine, class Term, class Store>
DEVICE void reduce_down(Tile tile, T neutral, Combine combine, Term term, Store store) {
    const int end = minimum(tile.left + COLUMNS, tile.columns), lane = threadIdx.x % LANES;
    // A warp stays in the loop as a whole, since a shuffle needs all its lanes.
    for (int first = tile.left + threadIdx.x / WARP * (WARP / LANES); first < end; first += THREADS / LANES) {
        const int j = first + threadIdx.x % WARP / LANES;
        T total = neutral;
#pragma unroll 4
        for (int k = 0; k < LENGTH; k += LANES) {
            const T value = term(minimum(k + lane, LENGTH - 1), minimum(j, end - 1));
            if (k + lane < LENGTH) total = combine(total, value);
        }
        total = across_lanes<1, LANES>(total, combine);
        if (lane == 0 && j < end) store(0, j, total);
    }
}

// Reduces each of the tile's rows, of which there are a power of two up to a warp's size, over `length` terms.
template <int ROWS, class T, class Combine, class Term, class Store>
DEVICE void reduce_across(Tile tile, int length, T neutral, Combine combine, Term term, Store store) {
    T* of_warps = (T*)shared;
    const int i = tile.top + threadIdx.x % ROWS;
    T total = neutral;
    if (i < tile.rows) {
#pragma unroll 8
        for (int j = threadIdx.x / ROWS; j < length; j += THREADS / ROWS) total = combine(total, term(i, j));
    }
    total = across_lanes<ROWS, WARP>(total, combine);
    __syncthreads();
    of_warps[threadIdx.x] = total;
    __syncthreads();
    if (threadIdx.x < ROWS && i < tile.rows) {
        for (int warp = 1; warp < THREADS / WARP; ++warp) total = combine(total, of_warps[threadIdx.x + warp * WARP]);
        store(i, 0, total);
    }
}

// Column c of `sums` gets the terms j for which index(j) = c. Each column has one warp, which adds them in turn.
template <int ROWS, int COLUMNS, class T, int LD, class Index, class Term>
DEVICE void scatter(Tile tile, int length, Matrix<T, LD> sums, Index index, Term term) {
    each<ROWS, COLUMNS>(tile, [&](int i, int c) { return [=] { sums(i, c) = 0; }; });
    __syncthreads();
    const int lane = threadIdx.x % WARP;
    for (int first = 0; first < length; first += WARP) {
        const int c = first + lane < length ? clamp(index(first + lane), tile.columns) : -1;
        const bool is_own = c >= tile.left && c < tile.left + COLUMNS && c % (THREADS / WARP) == threadIdx.x / WARP;
        for (uint32 own = __ballot_sync(~0u, is_own); own; own &= own - 1) {
            const int finder = __ffs(own) - 1, column = __shfl_sync(~0u, c, finder);
            for (int i = lane; i < ROWS; i += WARP) sums(i, column) += term(i, first + finder);
        }
    }
}

// The same for few columns and many terms, where all threads share the terms of one element after another.
template <int LANES, int COLUMNS, class T, int LD, class Index, class Term>
DEVICE void scatter_few(Tile tile, int length, Matrix<T, LD> sums, Index index, Term term) {
    for (int c = tile.left; c < minimum(tile.left + COLUMNS, tile.columns); ++c)
        for (int top = 0; top < tile.rows; top += LANES)
            reduce_across<LANES>(
                {top, 0, tile.rows, 1}, length, T(0), [](T a, T b) { return a + b; },
                [&](int i, int j) { return clamp(index(j), tile.columns) == c ? term(i, j) : T(0); },
                [&](int i, int, T total) { sums(i, c) = total; });
}

// Makes the tile's examples dense. Column j is the row `start + j` of `rows`.
template <int ROWS, int COLUMNS, class T, int LD>
DEVICE void densify(Tile tile, Sparse<T> rows, int start, Matrix<T, LD> dense) {
    each<ROWS, COLUMNS>(tile, [&](int i, int j) { return [=] { dense(i, j) = 0; }; });
    __syncthreads();
    for (int j = tile.left + threadIdx.x / WARP; j < minimum(tile.left + COLUMNS, tile.columns); j += THREADS / WARP)
        for (int64 k = rows.starts[start + j] + threadIdx.x % WARP; k < rows.starts[start + j + 1]; k += WARP)
            dense(rows.features[k], j) = rows.values[k];
}
