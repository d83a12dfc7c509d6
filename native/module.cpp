// The Python module bioseqlm.nn._native: it checks the arguments, and spreads a job over threads.
//
// Arrays come in through the buffer protocol, so nothing depends on torch's binary interface. That
// protocol has no bf16, so an array of int16 stands for one.
#include <Python.h>

#include <algorithm>
#include <atomic>
#include <initializer_list>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "kernels.h"

namespace bioseqlm {
namespace {

void require(bool holds, const std::string& message) {
    if (!holds) throw std::invalid_argument(message);
}

struct InstructionSet {
    const char* name;
    const Kernels* kernels;
};

// Those that this CPU can run, the fastest first.
std::vector<InstructionSet> instruction_sets() {
    std::vector<InstructionSet> sets;
#if defined(WITH_X86_KERNELS)
    const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    const bool has_avx512 = has_avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                            __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq");
    if (has_avx512 && __builtin_cpu_supports("avx512bf16")) sets.push_back({"avx512_bf16", &avx512_bf16});
    if (has_avx512) sets.push_back({"avx512", &avx512});
    if (has_avx2) sets.push_back({"avx2", &avx2});
#endif
    sets.push_back({"portable", &portable});
    return sets;
}

const Kernels& kernels_named(const std::string& name) {
    for (const InstructionSet& set : instruction_sets()) {
        if (name == set.name) return *set.kernels;
    }
    throw std::invalid_argument("this CPU has no instruction set " + name);
}

// A contiguous array of a known type and shape, held for the length of a call.
class Array {
  public:
    static constexpr Index kAny = -1;
    enum Access { kRead = 0, kWrite = PyBUF_WRITABLE };

    Array(PyObject* object, const std::string& name, const std::string& types, std::initializer_list<Index> shape,
          Access access = kRead) {
        if (PyObject_GetBuffer(object, &view_, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT | access) != 0) {
            throw std::invalid_argument(name + " is not a contiguous array that may be used so");
        }
        held_.reset(&view_);
        const std::string format = view_.format;
        require(format.size() == 1 && types.find(format) != types.npos, name + " has the wrong type");
        const auto fits = [](Index wanted, Index found) { return wanted == kAny || wanted == found; };
        require(std::equal(shape.begin(), shape.end(), view_.shape, view_.shape + view_.ndim, fits),
                name + " has the wrong shape");
    }

    template <class Element = void>
    Element* data() const { return static_cast<Element*>(view_.buf); }
    Index size(int axis) const { return view_.shape[axis]; }
    bool is_bf16() const { return view_.format[0] == 'h'; }

  private:
    Py_buffer view_;
    std::unique_ptr<Py_buffer, decltype(&PyBuffer_Release)> held_{nullptr, PyBuffer_Release};
};

// The threads of torch's own OpenMP runtime. A second pool would spin against them between calls.
struct Pool {
    unsigned long long address;  // of that runtime's GOMP_parallel; with 0, the caller works alone
    int threads;

    // Calls work(task, thread) for every task. Each thread takes the next one that is free.
    template <class Work>
    void run(Index tasks, const Work& work) const {
        std::atomic<Index> next_task{0}, next_thread{0};
        auto take_tasks = [&] {
            const Index thread = next_thread++;
            for (Index task; (task = next_task++) < tasks;) work(task, thread);
        };
        const auto enter = [](void* body) { (*static_cast<decltype(take_tasks)*>(body))(); };
        using Parallel = void (*)(void (*)(void*), void*, unsigned threads, unsigned flags);
        Py_BEGIN_ALLOW_THREADS
        if (address && tasks > 1) {
            reinterpret_cast<Parallel>(address)(enter, &take_tasks, threads, 0);
        } else {
            take_tasks();
        }
        Py_END_ALLOW_THREADS
    }
};

PyObject* attend(PyObject* arguments) {
    const char* set;
    Pool pool;
    PyObject* objects[4];
    int causal;
    if (!PyArg_ParseTuple(arguments, "(sKi)OOOOp", &set, &pool.address, &pool.threads, objects, objects + 1,
                          objects + 2, objects + 3, &causal)) {
        return nullptr;
    }
    const Kernels& kernels = kernels_named(set);
    require(pool.threads > 0, "there must be a thread");
    const Array qkv(objects[0], "qkv", "fh", {Array::kAny, 3, Array::kAny, Array::kAny});
    const Index tokens = qkv.size(0), heads = qkv.size(2), size = qkv.size(3);
    require(size > 0 && size % 2 == 0 && size <= kLargestHead, "the head size is odd or too large");
    const Array rotation(objects[1], "rotation", "f", {tokens, size});
    const Array boundaries(objects[2], "boundaries", "i", {Array::kAny});
    const Array output(objects[3], "output", qkv.is_bf16() ? "h" : "f", {tokens, heads, size}, Array::kWrite);

    const std::int32_t* rows = boundaries.data<std::int32_t>();
    const Index sequences = boundaries.size(0) - 1;
    require(sequences >= 0 && rows[0] == 0 && rows[sequences] == tokens && std::is_sorted(rows, rows + sequences + 1),
            "boundaries must rise from 0 to the number of tokens");
    Index longest = 0;
    for (Index i = 0; i < sequences; ++i) longest = std::max<Index>(longest, rows[i + 1] - rows[i]);

    const Index words = 2 * padded(longest) * padded(size);
    const std::unique_ptr<Word[]> scratch(new Word[pool.threads * words]);
    const AttentionJob job{qkv.data(), rotation.data<float>(), rows, output.data(), heads, size, qkv.is_bf16(), causal != 0};
    pool.run(sequences * heads, [&](Index task, Index thread) {
        kernels.attend(job, task / heads, task % heads, scratch.get() + thread * words);
    });
    return Py_BuildValue("");
}

PyObject* add_norm(PyObject* arguments) {
    const char* set;
    Pool pool;
    PyObject* objects[6];
    float eps;
    if (!PyArg_ParseTuple(arguments, "(sKi)OOOOOOf", &set, &pool.address, &pool.threads, objects, objects + 1,
                          objects + 2, objects + 3, objects + 4, objects + 5, &eps)) {
        return nullptr;
    }
    const Kernels& kernels = kernels_named(set);
    require(pool.threads > 0, "there must be a thread");
    const Array stream(objects[0], "stream", "f", {Array::kAny, Array::kAny});
    const Index tokens = stream.size(0), width = stream.size(1);
    const Array update(objects[1], "update", "fh", {tokens, width});
    const Array weight(objects[2], "weight", "f", {width});
    const Array bias(objects[3], "bias", "f", {width});
    const Array total(objects[4], "total", "f", {tokens, width}, Array::kWrite);
    const Array normalised(objects[5], "normalised", "fh", {tokens, width}, Array::kWrite);

    const NormJob job{stream.data<float>(), update.data(), weight.data<float>(), bias.data<float>(),
                      total.data<float>(), normalised.data(), width, eps, update.is_bf16(), normalised.is_bf16()};
    constexpr Index kRowsPerTask = 64;
    pool.run(padded(tokens, kRowsPerTask) / kRowsPerTask, [&](Index task, Index) {
        kernels.add_norm(job, task * kRowsPerTask, std::min(tokens, (task + 1) * kRowsPerTask));
    });
    return Py_BuildValue("");
}

PyObject* instruction_set_names(PyObject*) {
    std::string names;
    for (const InstructionSet& set : instruction_sets()) names += std::string(set.name) + " ";
    return PyUnicode_FromString(names.c_str());
}

// C++ exceptions become Python's.
template <PyObject* (*function)(PyObject*)>
PyObject* guarded(PyObject*, PyObject* arguments) {
    try {
        return function(arguments);
    } catch (const std::invalid_argument& error) {
        PyErr_SetString(PyExc_ValueError, error.what());
        return nullptr;
    } catch (const std::bad_alloc&) {
        return PyErr_NoMemory();
    }
}

PyMethodDef methods[] = {
    {"attend", guarded<attend>, METH_VARARGS, "attend(setting, qkv, rotation, boundaries, output, causal)"},
    {"add_norm", guarded<add_norm>, METH_VARARGS, "add_norm(setting, stream, update, weight, bias, total, normalised, eps)"},
    {"instruction_sets", guarded<instruction_set_names>, METH_NOARGS, "Names between spaces, the fastest first."},
    {},
};

PyModuleDef module = {PyModuleDef_HEAD_INIT, "_native", nullptr, 0, methods, nullptr, nullptr, nullptr, nullptr};

}  // namespace
}  // namespace bioseqlm

PyMODINIT_FUNC PyInit__native() { return PyModule_Create(&bioseqlm::module); }
