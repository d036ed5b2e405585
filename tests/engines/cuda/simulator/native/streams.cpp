// The runtime's streams, events and graphs, and the log of what they were asked.

#include "streams.h"

#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <utility>

using Graph = std::deque<Work>;

namespace {
constexpr size_t LONGEST_QUEUE = 1024;  // a driver, too, holds up the host when it is far ahead
constexpr unsigned NON_BLOCKING = 1;
constexpr size_t LAST_DEFAULT_HANDLE = 2;  // after null, cudaStreamLegacy and cudaStreamPerThread

std::recursive_mutex mutex;
using Lock = std::lock_guard<std::recursive_mutex>;
Status failure;  // of queued work, for the next wait to report
bool is_recording;
std::string log_text;

void log(const char* name) {
    if (is_recording) log_text.append(name).append(" ");
}

struct Queue {
    std::deque<Work> pending;
    size_t begun = 0;

    size_t end() const { return begun + pending.size(); }

    void run_until(size_t position) {
        while (begun < position) {
            const Work work = std::move(pending.front());
            pending.pop_front(), ++begun;
            if (const Status status = work()) failure = status;
        }
    }

    Status wait_until(size_t position) {
        if (begun < position) log("wait");
        run_until(position);
        return std::exchange(failure, SUCCESS);
    }

    // A host that asks again and again must see progress.
    Status poll(size_t position) {
        run_until(std::min(position, begun + 1));
        return begun < position ? NOT_READY : SUCCESS;
    }
};

std::set<std::shared_ptr<Queue>> queues;

std::shared_ptr<Queue> new_queue() { return *queues.insert(std::make_shared<Queue>()).first; }
}  // namespace

struct Stream {
    std::shared_ptr<Queue> queue = new_queue();
    unsigned flags = 0;
    Graph* capture = nullptr;
};

struct Event {
    std::shared_ptr<Queue> queue = std::make_shared<Queue>();
    size_t position = 0;
};

static Stream& find(Stream* handle) {
    static std::map<int, Stream> defaults;
    return (size_t)handle > LAST_DEFAULT_HANDLE ? *handle : defaults[current_gpu];
}

Status enqueue(Stream* handle, const char* name, Work work) {
    Lock lock(mutex);
    Stream& stream = find(handle);
    if (stream.capture) return stream.capture->push_back(std::move(work)), SUCCESS;
    log(*name && stream.flags & NON_BLOCKING ? (name + std::string("-aside")).c_str() : name);
    stream.queue->pending.push_back(std::move(work));
    if (stream.queue->pending.size() > LONGEST_QUEUE) stream.queue->run_until(stream.queue->begun + 1);
    return SUCCESS;
}

bool is_capturing(Stream* handle) {
    Lock lock(mutex);
    return find(handle).capture;
}

extern "C" {
void start_recording() { log_text.clear(), is_recording = true; }
const char* stop_recording() { return is_recording = false, log_text.c_str(); }

// A blocking stream waits for the default one, and the other way round, so they can share a queue.
Status cudaStreamCreateWithFlags(Stream** made, unsigned flags) {
    Lock lock(mutex);
    *made = new Stream{flags & NON_BLOCKING ? new_queue() : find(nullptr).queue, flags};
    return SUCCESS;
}
Status cudaStreamCreate(Stream** made) { return cudaStreamCreateWithFlags(made, 0); }
Status cudaStreamCreateWithPriority(Stream** made, unsigned flags, int) {
    return cudaStreamCreateWithFlags(made, flags);
}

Status cudaStreamDestroy(Stream* stream) {
    Lock lock(mutex);
    if (stream->flags & NON_BLOCKING) stream->queue->run_until(stream->queue->end()), queues.erase(stream->queue);
    delete stream;
    return SUCCESS;
}

Status cudaStreamGetFlags(Stream* handle, unsigned* flags) {
    Lock lock(mutex);
    return *flags = find(handle).flags, SUCCESS;
}

Status cudaStreamSynchronize(Stream* handle) {
    Lock lock(mutex);
    Stream& stream = find(handle);
    return stream.capture ? STREAM_CAPTURE_UNSUPPORTED : stream.queue->wait_until(stream.queue->end());
}

Status cudaStreamQuery(Stream* handle) {
    Lock lock(mutex);
    return find(handle).queue->poll(find(handle).queue->end());
}

Status cudaDeviceSynchronize() {
    Lock lock(mutex);
    Status status = SUCCESS;
    for (const auto& queue : queues) status = std::max(status, queue->wait_until(queue->end()));
    return status;
}

Status cudaEventCreateWithFlags(Event** made, unsigned) { return *made = new Event, SUCCESS; }
Status cudaEventDestroy(Event* event) { return delete event, SUCCESS; }

Status cudaEventRecord(Event* event, Stream* handle) {
    Lock lock(mutex);
    return *event = {find(handle).queue, find(handle).queue->end()}, SUCCESS;
}

Status cudaEventSynchronize(Event* event) {
    Lock lock(mutex);
    return event->queue->wait_until(event->position);
}

Status cudaEventQuery(Event* event) {
    Lock lock(mutex);
    return event->queue->poll(event->position);
}

Status cudaStreamWaitEvent(Stream* handle, Event* event, unsigned) {
    return enqueue(handle, "", [mark = *event] { return mark.queue->run_until(mark.position), SUCCESS; });
}

Status cudaStreamBeginCapture(Stream* stream, int) {
    if ((size_t)stream <= LAST_DEFAULT_HANDLE) return STREAM_CAPTURE_UNSUPPORTED;
    return stream->capture = new Graph, SUCCESS;
}

Status cudaStreamEndCapture(Stream* stream, Graph** graph) {
    *graph = std::exchange(stream->capture, nullptr);
    return machine.graph_nodes = (*graph)->size(), SUCCESS;
}

Status cudaStreamIsCapturing(Stream* handle, int* answer) { return *answer = is_capturing(handle), SUCCESS; }

// A graph may be destroyed while a launch of it is still queued.
using Executable = std::shared_ptr<const Graph>;

Status cudaGraphInstantiate(Executable** made, Graph* graph) {
    return *made = new Executable(new Graph(*graph)), SUCCESS;
}
Status cudaGraphInstantiateWithFlags(Executable** made, Graph* graph) { return cudaGraphInstantiate(made, graph); }
Status cudaGraphDestroy(Graph* graph) { return delete graph, SUCCESS; }
Status cudaGraphExecDestroy(Executable* graph) { return delete graph, SUCCESS; }

Status cudaGraphLaunch(Executable* launched, Stream* handle) {
    return enqueue(handle, "replay", [graph = *launched] {
        for (const Work& node : *graph)
            if (const Status status = node()) return status;
        return SUCCESS;
    });
}
}
