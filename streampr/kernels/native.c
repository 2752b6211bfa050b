/* The compiled kernels: the checks of their arguments, around the loops in loops.h.
 * They take flat, contiguous buffers, and run without the GIL.
 */

#define Py_LIMITED_API 0x030B0000
#include <Python.h>
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#ifdef __linux__
#include <sys/mman.h>
#endif

#ifdef _MSC_VER
#define restrict __restrict
#endif

#define MIN(a, b) ((a) < (b) ? (a) : (b))

/* Rows are dealt to more places than a CPU follows by itself, so it is told what comes next. */
#ifdef __GNUC__
#define FETCH_AFTER(place) __builtin_prefetch((const void *)((uintptr_t)(place) + 64), 1)
#define KEEP_AS_LOOP _Pragma("GCC unroll 1") /* Unrolled too soon, it is not vectorised. */
#else
#define FETCH_AFTER(place)
#define KEEP_AS_LOOP
#endif

typedef Py_ssize_t Size;
enum { DONE = 0, MISMATCH = -1, NO_MEMORY = -2 };
enum { FEW_ROWS = 24, ROWS_IN_CACHE = 1 << 16, DIGIT_BITS = 12, FAR_DIGIT_BITS = 11 };
enum { SLOT_BITS = 16, BLOCK = 256, IN_STEP = 16, NEARBY = 64 };

static int bit_length(uint64_t number)
{
    int bits = 0;
    for (; number; number >>= 1)
        bits++;
    return bits;
}

/* Ask for large pages, as NumPy does. The first touch of small ones costs a third of a sort. */
static void *allocate(size_t size)
{
    char *memory = malloc(size + 1);
#ifdef MADV_HUGEPAGE
    if (memory && size >= 1 << 22)
        madvise(memory + (0 - (uintptr_t)memory) % 4096, size - 4096, MADV_HUGEPAGE);
#endif
    return memory;
}

#define Score float
#define Key uint32_t
#define NAME(name) name##_32
#include "loops.h"
#undef Score
#undef Key
#undef NAME

#define Score double
#define Key uint64_t
#define NAME(name) name##_64
#include "loops.h"

#define COUNT(buffer) ((buffer).len / (buffer).itemsize)
#define IS_SCORES(buffer) ((buffer).itemsize == 4 || (buffer).itemsize == 8)
#define ALIKE(a, b) (IS_SCORES(a) && (a).itemsize == (b).itemsize)
#define FOR_WIDTH(buffer, name, ...) \
    ((buffer).itemsize == 4 ? name##_32(__VA_ARGS__) : name##_64(__VA_ARGS__))

/* Release the buffers, and return the status as a number or an exception. */
static PyObject *finish(Size status, Py_buffer *buffers, int count)
{
    while (count--)
        PyBuffer_Release(buffers + count);
    if (status == NO_MEMORY)
        return PyErr_NoMemory();
    if (status == MISMATCH)
        return PyErr_Format(PyExc_ValueError, "The arrays do not fit each other.");
    return PyLong_FromSsize_t(status);
}

static PyObject *split(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    enum { POSITIVE, VALUES, ONES, ZEROS };
    Py_buffer b[4];
    Size status = MISMATCH;
    if (!PyArg_ParseTuple(arguments, "y*y*w*w*", b, b + 1, b + 2, b + 3))
        return NULL;
    Py_BEGIN_ALLOW_THREADS
    if (ALIKE(b[VALUES], b[ONES]) && ALIKE(b[VALUES], b[ZEROS])
        && b[POSITIVE].len == COUNT(b[VALUES])
        && b[POSITIVE].len == COUNT(b[ONES]) + COUNT(b[ZEROS]))
        status = FOR_WIDTH(b[VALUES], split, b[POSITIVE].buf, b[VALUES].buf, b[POSITIVE].len,
                           b[ONES].buf, COUNT(b[ONES]), b[ZEROS].buf, COUNT(b[ZEROS]));
    Py_END_ALLOW_THREADS
    return finish(status, b, 4);
}

static PyObject *deal(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    enum { CODES, PLACES, VALUES, OUT };
    Py_buffer b[4];
    if (!PyArg_ParseTuple(arguments, "y*w*y*w*", b, b + 1, b + 2, b + 3))
        return NULL;
    const uint32_t *codes = b[CODES].buf;
    Size *places = b[PLACES].buf, row = 0, rows = COUNT(b[VALUES]), width = b[VALUES].itemsize;
    size_t groups = b[PLACES].len / sizeof(Size), room = b[OUT].len / width;
    if (b[CODES].len != 4 * rows || b[OUT].itemsize != width)
        return finish(MISMATCH, b, 4);
#define DEAL(Value)                                                                          \
    for (; row < rows && codes[row] < groups && (size_t)places[codes[row]] < room; row++) { \
        Value *place = (Value *)b[OUT].buf + places[codes[row]]++;                           \
        *place = ((const Value *)b[VALUES].buf)[row];                                        \
        FETCH_AFTER(place);                                                                  \
    }
    Py_BEGIN_ALLOW_THREADS
    switch (width) {
    case 1: DEAL(uint8_t) break;
    case 4: DEAL(uint32_t) break;
    case 8: DEAL(uint64_t) break;
    }
    Py_END_ALLOW_THREADS
    return finish(row == rows ? DONE : MISMATCH, b, 4);
}

static PyObject *count_cells(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    enum { CODES, POSITIVE, CELLS, SIZES };
    Py_buffer b[4];
    if (!PyArg_ParseTuple(arguments, "y*y*w*w*", b, b + 1, b + 2, b + 3))
        return NULL;
    const uint32_t *codes = b[CODES].buf;
    const uint8_t *positive = b[POSITIVE].buf;
    uint32_t *cells = b[CELLS].buf;
    Size *sizes = b[SIZES].buf, row = 0, rows = b[POSITIVE].len;
    size_t groups = b[SIZES].len / sizeof(Size) / 2;
    if (b[CODES].len != 4 * rows || b[CELLS].len != 4 * rows || groups > INT32_MAX)
        return finish(MISMATCH, b, 4);
    Py_BEGIN_ALLOW_THREADS
    for (; row < rows && codes[row] < groups; row++)
        sizes[cells[row] = codes[row] + groups * !positive[row]]++;
    Py_END_ALLOW_THREADS
    return finish(row == rows ? DONE : MISMATCH, b, 4);
}

/* Say whether edges rise from 0 to the number of values, and so part them into segments. */
static int are_edges(const Py_buffer *edges, Size segments, const Py_buffer *values)
{
    const Size *at = edges->buf;
    int fits = segments >= 0 && edges->len == (segments + 1) * (Size)sizeof(Size) && at[0] == 0;
    for (Size segment = 0; fits && segment < segments; segment++)
        fits = at[segment] <= at[segment + 1];
    return fits && at[segments] == COUNT(*values);
}

static PyObject *deal_runs(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    enum { EDGES, PLACES, VALUES, OUT };
    Py_buffer b[4];
    if (!PyArg_ParseTuple(arguments, "y*y*y*w*", b, b + 1, b + 2, b + 3))
        return NULL;
    const Size *edges = b[EDGES].buf, *places = b[PLACES].buf;
    Size run = 0, runs = b[PLACES].len / sizeof(Size), width = b[VALUES].itemsize;
    if (!ALIKE(b[VALUES], b[OUT]) || !are_edges(b + EDGES, runs, b + VALUES))
        return finish(MISMATCH, b, 4);
    Py_BEGIN_ALLOW_THREADS
    for (Size room = COUNT(b[OUT]); run < runs; run++) {
        Size size = edges[run + 1] - edges[run];
        if (places[run] < 0 || places[run] > room - size)
            break;
        memcpy((char *)b[OUT].buf + places[run] * width, (char *)b[VALUES].buf + edges[run] * width,
               size * width);
    }
    Py_END_ALLOW_THREADS
    return finish(run == runs ? DONE : MISMATCH, b, 4);
}

/* Return the number of 1s, or -1 if some label is neither 0 nor 1, or their type is not known. */
static Size copy_labels(const Py_buffer *labels, uint8_t *positive)
{
    Size rows = labels->shape[0], ones = 0, zeros = 0;
#define COPY(Label)                                                  \
    for (Size row = 0; row < rows; row++) {                          \
        ones += positive[row] = ((const Label *)labels->buf)[row] == 1; \
        zeros += ((const Label *)labels->buf)[row] == 0;             \
    }                                                                \
    return ones + zeros == rows ? ones : -1;
    char type = labels->format[0];
    if (type == 'f') { COPY(float) }
    if (type == 'd') { COPY(double) }
    switch (strchr("?bBhHiIlLqQ", type) ? labels->itemsize : 0) {
    case 1: COPY(uint8_t)
    case 2: COPY(uint16_t)
    case 4: COPY(uint32_t)
    case 8: COPY(uint64_t)
    }
    return -1;
}

/* NumPy gives a format of one letter to an aligned array in the machine's byte order. */
#define IS_PLAIN(buffer) ((buffer).ndim == 1 && (buffer).format[0] && !(buffer).format[1])

/* This keeps the GIL, as it is for batches so small that giving it up would take longer. */
static PyObject *append(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    enum { LABELS, SCORES, POSITIVE, OUT };
    PyObject *given[4];
    Py_buffer b[4];
    Size start, positives = -1;
    int held = 0, flags = PyBUF_C_CONTIGUOUS | PyBUF_FORMAT;
    if (!PyArg_ParseTuple(arguments, "OOOOn", given, given + 1, given + 2, given + 3, &start))
        return NULL;
    while (held < 4 && !PyObject_GetBuffer(given[held], b + held, held < 2 ? flags : PyBUF_WRITABLE))
        held++;
    PyErr_Clear();
    if (held == 4 && IS_PLAIN(b[LABELS]) && IS_PLAIN(b[SCORES]) && strchr("fd", b[SCORES].format[0])
        && ALIKE(b[SCORES], b[OUT])) {
        Size rows = COUNT(b[SCORES]), room = MIN(b[POSITIVE].len, COUNT(b[OUT]));
        if (rows == COUNT(b[LABELS]) && start >= 0 && rows <= room - start
            && FOR_WIDTH(b[OUT], copy_numbers, b[SCORES].buf, rows,
                         (void *)((char *)b[OUT].buf + start * b[OUT].itemsize)))
            positives = copy_labels(b + LABELS, (uint8_t *)b[POSITIVE].buf + start);
    }
    while (held--)
        PyBuffer_Release(b + held);
    return PyLong_FromSsize_t(positives);
}

static PyObject *sort(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    enum { SCORES, WEIGHTS };
    Py_buffer b[2] = {{0}, {0}};
    Size status = MISMATCH;
    if (!PyArg_ParseTuple(arguments, "w*|w*", b, b + 1))
        return NULL;
    Py_BEGIN_ALLOW_THREADS
    if (IS_SCORES(b[SCORES]) && (!b[WEIGHTS].obj || b[WEIGHTS].len == 8 * COUNT(b[SCORES])))
        status = FOR_WIDTH(b[SCORES], sort, b[SCORES].buf, b[WEIGHTS].buf, COUNT(b[SCORES]));
    Py_END_ALLOW_THREADS
    return finish(status, b, 2);
}

static PyObject *merge(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    enum { A, B, OUT };
    Py_buffer b[3];
    if (!PyArg_ParseTuple(arguments, "y*y*w*", b, b + 1, b + 2))
        return NULL;
    if (!ALIKE(b[A], b[B]) || !ALIKE(b[A], b[OUT]) || b[A].len + b[B].len != b[OUT].len)
        return finish(MISMATCH, b, 3);
    Py_BEGIN_ALLOW_THREADS
    FOR_WIDTH(b[A], merge, b[A].buf, COUNT(b[A]), b[B].buf, COUNT(b[B]), b[OUT].buf);
    Py_END_ALLOW_THREADS
    return finish(DONE, b, 3);
}

static PyObject *rank(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    enum { SCORES, KEYS, OUT };
    Py_buffer b[3];
    int with_ties;
    if (!PyArg_ParseTuple(arguments, "y*y*pw*", b, b + 1, &with_ties, b + 2))
        return NULL;
    if (!ALIKE(b[SCORES], b[KEYS]) || b[OUT].len != COUNT(b[KEYS]) * (Size)sizeof(Size))
        return finish(MISMATCH, b, 3);
    Py_BEGIN_ALLOW_THREADS
    FOR_WIDTH(b[SCORES], rank, b[SCORES].buf, COUNT(b[SCORES]), b[KEYS].buf, COUNT(b[KEYS]),
              with_ties, b[OUT].buf);
    Py_END_ALLOW_THREADS
    return finish(DONE, b, 3);
}

static PyObject *rank_in_segments(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    enum { SCORES, EDGES, KEYS, KEY_EDGES, OUT };
    Py_buffer b[5];
    int with_ties;
    if (!PyArg_ParseTuple(arguments, "y*y*y*y*pw*", b, b + 1, b + 2, b + 3, &with_ties, b + 4))
        return NULL;
    const Size *edges = b[EDGES].buf, *firsts = b[KEY_EDGES].buf;
    Size segments = b[EDGES].len / (Size)sizeof(Size) - 1, width = b[SCORES].itemsize;
    if (!ALIKE(b[SCORES], b[KEYS]) || b[OUT].len != COUNT(b[KEYS]) * (Size)sizeof(Size)
        || !are_edges(b + EDGES, segments, b + SCORES) || !are_edges(b + KEY_EDGES, segments, b + KEYS))
        return finish(MISMATCH, b, 5);
    Py_BEGIN_ALLOW_THREADS
    for (Size at = 0; at < segments; at++)
        FOR_WIDTH(b[SCORES], rank, (void *)((char *)b[SCORES].buf + edges[at] * width),
                  edges[at + 1] - edges[at], (void *)((char *)b[KEYS].buf + firsts[at] * width),
                  firsts[at + 1] - firsts[at], with_ties, (Size *)b[OUT].buf + firsts[at]);
    Py_END_ALLOW_THREADS
    return finish(DONE, b, 5);
}

static PyObject *sum_from_top(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    enum { MASS, ENTRIES, OUT };
    Py_buffer b[3];
    if (!PyArg_ParseTuple(arguments, "y*y*w*", b, b + 1, b + 2))
        return NULL;
    const double *mass = b[MASS].buf;
    const Size *entries = b[ENTRIES].buf;
    Size at = b[MASS].len / 8, left = b[ENTRIES].len / sizeof(Size);
    double sum = 0, *out = b[OUT].buf;
    if (b[OUT].len != 8 * left)
        return finish(MISMATCH, b, 3);
    Py_BEGIN_ALLOW_THREADS
    while (left && (size_t)entries[left - 1] <= (size_t)at) {
        for (Size entry = entries[--left]; at > entry;)
            sum += mass[--at];
        out[left] = sum;
    }
    Py_END_ALLOW_THREADS
    return finish(left ? MISMATCH : DONE, b, 3);
}

static PyObject *sum_in_segments(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    enum { VALUES, EDGES };
    Py_buffer b[2];
    if (!PyArg_ParseTuple(arguments, "w*y*", b, b + 1))
        return NULL;
    double *values = b[VALUES].buf;
    const Size *edges = b[EDGES].buf, segments = b[EDGES].len / (Size)sizeof(Size) - 1;
    if (b[VALUES].itemsize != 8 || !are_edges(b + EDGES, segments, b + VALUES))
        return finish(MISMATCH, b, 2);
    Py_BEGIN_ALLOW_THREADS
    for (Size segment = 0; segment < segments; segment++)
        for (Size at = edges[segment] + 1; at < edges[segment + 1]; at++)
            values[at] += values[at - 1];
    Py_END_ALLOW_THREADS
    return finish(DONE, b, 2);
}

static PyObject *count_in_bins(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    enum { LOW, HIGH, POSITIVE, SCORES, COUNTS, REST };
    Py_buffer b[6];
    if (!PyArg_ParseTuple(arguments, "y*y*y*y*w*w*", b, b + 1, b + 2, b + 3, b + 4, b + 5))
        return NULL;
    Size bins = COUNT(b[LOW]), rows = b[POSITIVE].len, status;
    if (!bins || bins >= INT32_MAX || rows > INT32_MAX || !ALIKE(b[SCORES], b[LOW])
        || b[HIGH].len != b[LOW].len || b[COUNTS].len != 16 * bins || COUNT(b[SCORES]) != rows
        || b[REST].len != rows * (Size)sizeof(Size))
        return finish(MISMATCH, b, 6);
    Py_BEGIN_ALLOW_THREADS
    status = FOR_WIDTH(b[SCORES], count_in_bins, b[LOW].buf, b[HIGH].buf, bins, b[POSITIVE].buf,
                       b[SCORES].buf, rows, b[COUNTS].buf, b[REST].buf);
    Py_END_ALLOW_THREADS
    return finish(status, b, 6);
}

static PyObject *add_to_cells(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    enum { GRID, BELOW, SCORES, LOW, HIGH, SUMS, MASS };
    Py_buffer b[7] = {{0}};
    if (!PyArg_ParseTuple(arguments, "y*y*y*w*w*w*|y*", b, b + 1, b + 2, b + 3, b + 4, b + 5, b + 6))
        return NULL;
    Size rows = b[BELOW].len / sizeof(Size), room = 2 * b[GRID].len, status = MISMATCH;
    Py_BEGIN_ALLOW_THREADS
    if (IS_SCORES(b[SCORES]) && COUNT(b[SCORES]) == rows && (!b[MASS].obj || b[MASS].len == 8 * rows)
        && b[LOW].len == room && b[HIGH].len == room && b[SUMS].len == room)
        status = FOR_WIDTH(b[SCORES], add_to_cells, b[GRID].buf, b[GRID].len / 8, b[BELOW].buf,
                           b[SCORES].buf, b[MASS].buf, rows, b[LOW].buf, b[HIGH].buf, b[SUMS].buf);
    Py_END_ALLOW_THREADS
    return finish(status, b, 7);
}

#include "ids.h"

static PyMethodDef functions[] = {
    {"hash_ids", hash_ids, METH_VARARGS, NULL},
    {"index_ids", index_ids, METH_VARARGS, NULL},
    {"find_ids", find_ids, METH_VARARGS, NULL},
    {"split", split, METH_VARARGS, NULL},
    {"deal", deal, METH_VARARGS, NULL},
    {"count_cells", count_cells, METH_VARARGS, NULL},
    {"deal_runs", deal_runs, METH_VARARGS, NULL},
    {"append", append, METH_VARARGS, NULL},
    {"sort", sort, METH_VARARGS, NULL},
    {"merge", merge, METH_VARARGS, NULL},
    {"rank", rank, METH_VARARGS, NULL},
    {"rank_in_segments", rank_in_segments, METH_VARARGS, NULL},
    {"sum_from_top", sum_from_top, METH_VARARGS, NULL},
    {"sum_in_segments", sum_in_segments, METH_VARARGS, NULL},
    {"count_in_bins", count_in_bins, METH_VARARGS, NULL},
    {"add_to_cells", add_to_cells, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, .m_name = "native", .m_methods = functions};

PyMODINIT_FUNC PyInit_native(void)
{
    return PyModuleDef_Init(&module);
}
