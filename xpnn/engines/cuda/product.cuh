// A block's tile of a matrix product. The tiles of small products are few, so threads also share out the sum's terms.

template <class T, int N> struct alignas(N * sizeof(T) < 16 ? N * sizeof(T) : 16) Vector {
    T at[N];
};

// One side of a product. Its element (line, k) is the k-th term of a row of the left side, or a column of the right.
// Columns in memory are aligned and padded, so a vector that starts inside one can be read whole.
template <class T, int LINE_STRIDE, int TERM_STRIDE> struct Factor {
    static constexpr bool TERMS_ADJOIN = TERM_STRIDE == 1;
    const T* values;
    int64 origin;

    // Terms from `terms` on are 0, if CHECKED. Lines past the end repeat others, and what comes of them is dropped.
    template <bool CHECKED, int LINES>
    DEVICE void load(T (&to)[4][LINES], int first, int lines, bool lines_fit, int k, int terms) const {
        if constexpr (LINE_STRIDE == 1) {
            const int existing = lines_fit || first < lines ? first : lines - 1 & -LINES;
            const T* from = values + (existing + (int64)k * TERM_STRIDE - origin);
#pragma unroll
            for (int term = 0; term < 4; ++term) {
                Vector<T, LINES> vector{};
                if (!CHECKED || k + term < terms) vector = *(const Vector<T, LINES>*)(from + term * TERM_STRIDE);
#pragma unroll
                for (int line = 0; line < LINES; ++line) to[term][line] = vector.at[line];
            }
        } else {
#pragma unroll
            for (int line = 0; line < LINES; ++line) {
                const int64 existing = lines_fit ? (int64)first + line : minimum(first + line, lines - 1);
                const T* from = values + (existing * LINE_STRIDE + k - origin);
                Vector<T, 4> vector{};
                if (!CHECKED || k < terms) vector = *(const Vector<T, 4>*)from;
#pragma unroll
                for (int term = 0; term < 4; ++term)
                    to[term][line] = !CHECKED || terms % 4 == 0 || k + term < terms ? vector.at[term] : 0;
            }
        }
    }
};

// A tile of ROWS by COLUMNS, of which a thread holds HEIGHT by WIDTH in registers, for one of SLICES of the terms.
// It has the loads for AT_ONCE groups of four terms on their way together. Their number may be FIXED at the most.
template <class T, int ROWS, int COLUMNS, int HEIGHT, int WIDTH, int SLICES, int AT_ONCE, int MOST_TERMS, bool FIXED>
struct Product {
    static constexpr int DOWN = ROWS / HEIGHT, ACROSS = COLUMNS / WIDTH, ROUND = 4 * SLICES * AT_ONCE;
    static constexpr bool ALL_WHOLE = FIXED && MOST_TERMS % ROUND == 0;
    static constexpr int SLICE_STRIDE = ROWS * COLUMNS + 4;  // the 4 spreads slices over the memory's banks

    template <bool CHECKED, class Left, class Right>
    static DEVICE void add(T (&sums)[WIDTH][HEIGHT], Tile own, Left left, Right right, int k, int terms) {
        T a[AT_ONCE][4][HEIGHT], b[AT_ONCE][4][WIDTH];
#pragma unroll
        for (int group = 0; group < AT_ONCE; ++group) {
            left.template load<CHECKED>(a[group], own.top, own.rows, own.rows_fit, k + 4 * SLICES * group, terms);
            right.template load<CHECKED>(b[group], own.left, own.columns, own.columns_fit, k + 4 * SLICES * group, terms);
        }
#pragma unroll
        for (int term = 0; term < 4 * AT_ONCE && term < MOST_TERMS; ++term)
#pragma unroll
            for (int j = 0; j < WIDTH; ++j)
#pragma unroll
                for (int i = 0; i < HEIGHT; ++i)
                    sums[j][i] = fma(a[term / 4][term % 4][i], b[term / 4][term % 4][j], sums[j][i]);
    }

    // Leaves each slice's sums in shared memory.
    template <class Left, class Right> static DEVICE void multiply(Tile tile, int terms, Left left, Right right) {
        // Neighbouring threads read neighbouring elements of the left side.
        const uint32 thread = thread_number();
        const int across = thread / (DOWN * SLICES);
        const int down = Left::TERMS_ADJOIN ? thread / SLICES % DOWN : thread % DOWN;
        const int slice = Left::TERMS_ADJOIN ? thread % SLICES : thread / DOWN % SLICES;
        Tile own = tile;
        own.top += down * HEIGHT, own.left += across * WIDTH;
        T sums[WIDTH][HEIGHT] = {};
        if (across < ACROSS) {
            // Whole rounds need no checks, but compact code does without a second copy of the loop for them.
            const int whole = MOST_TERMS > ROUND ? terms - terms % ROUND : 0;
            const int unchecked = !IS_COMPACT || ALL_WHOLE ? whole : 0;
#pragma unroll 1
            for (int k = 0; k < unchecked; k += ROUND) add<false>(sums, own, left, right, k + 4 * slice, terms);
#pragma unroll 1
            for (int k = unchecked; k < terms; k += ROUND) {
                add<true>(sums, own, left, right, k + 4 * slice, terms);
                if (!IS_COMPACT || MOST_TERMS <= ROUND) break;
            }
        }
        __syncthreads();
        if (across < ACROSS) {
            T* to = (T*)shared + slice * SLICE_STRIDE + across * WIDTH * ROWS + down * HEIGHT;
#pragma unroll
            for (int j = 0; j < WIDTH; ++j) {
                Vector<T, HEIGHT> vector;
#pragma unroll
                for (int i = 0; i < HEIGHT; ++i) vector.at[i] = sums[j][i];
                *(Vector<T, HEIGHT>*)(to + j * ROWS) = vector;
            }
        }
        __syncthreads();
    }

    // Covers ALL_ROWS by ALL_COLUMNS with tiles. `load` is as for `each`, but what it returns takes the element's sum.
    template <int ALL_ROWS, int ALL_COLUMNS, class Left, class Right, class Load>
    static DEVICE void run(Tile all, int terms, Left left, Right right, Load load) {
#pragma unroll 1
        for (int j0 = 0; j0 < ALL_COLUMNS && all.left + j0 < all.columns; j0 += COLUMNS)
#pragma unroll 1
            for (int i0 = 0; i0 < ALL_ROWS; i0 += ROWS) {
                Tile tile = all;
                tile.top += i0, tile.left += j0;
                const auto with_sum = [&](int i, int j) {
                    return [finish = load(i, j), slices = (T*)shared + (i - tile.top) + (j - tile.left) * ROWS] {
                        T sum = slices[0];
#pragma unroll
                        for (int slice = 1; slice < SLICES; ++slice) sum += slices[slice * SLICE_STRIDE];
                        finish(sum);
                    };
                };
                each<ROWS, COLUMNS>(tile, with_sum, [&] { multiply(tile, terms, left, right); });
            }
    }
};
