#include "platform/thread_pool.h"

#include <doctest/doctest.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <fstream>
#include <latch>
#include <string>

using sparkinfer::ThreadPool;
using namespace std::chrono_literals;

TEST_CASE("every task runs once, and no worker runs two at a time") {
    for (const uint32_t workers : {1, 2, 3, 16}) {
        ThreadPool pool(workers);
        std::vector<std::atomic<int>> busy(workers);
        std::atomic<bool> overlapped = false;
        bool each_once = true;
        for (uint32_t step = 0; step < 3000; ++step) {
            std::vector<int> runs(step % 41);
            pool.run(runs.size(), [&](uint32_t task, uint32_t worker) {
                if (++busy[worker] != 1) overlapped = true;
                ++runs[task];
                --busy[worker];
            });
            each_once &= std::ranges::count(runs, 1) == std::ssize(runs);
        }
        CHECK(each_once);
        CHECK_FALSE(overlapped);
    }
}

TEST_CASE("an idle worker goes to sleep") {
    ThreadPool pool(2);
    std::latch both(2);
    pid_t thread = 0;
    pool.run(2, [&](uint32_t, uint32_t worker) {
        if (worker == 1) thread = gettid();
        both.arrive_and_wait();
    });
    // A thread that spins or yields has the state R.
    const auto sleeps = [&] {
        std::string line;
        std::getline(std::ifstream("/proc/self/task/" + std::to_string(thread) + "/stat"), line);
        return line.find(") S ") != std::string::npos;
    };
    for (int tries = 0; tries < 3000 && !sleeps(); ++tries) std::this_thread::sleep_for(10ms);
    CHECK(sleeps());
}

TEST_CASE("sleeping workers wake, and wake a sleeping caller") {
    ThreadPool pool(3);
    for (int round = 0; round < 3; ++round) {
        std::this_thread::sleep_for(20ms);
        std::latch everyone(3);
        std::atomic<int> finished = 0;
        pool.run(3, [&](uint32_t, uint32_t worker) {
            everyone.arrive_and_wait();
            if (worker != 0) std::this_thread::sleep_for(20ms);
            ++finished;
        });
        CHECK(finished == 3);
    }
}

TEST_CASE("the tasks of a stalled worker are taken by the others") {
    constexpr uint32_t kTasks = 40;
    ThreadPool pool(2);
    std::latch the_rest(kTasks - 1);
    std::atomic<bool> stalled = false;
    std::vector<uint32_t> done_by(2);
    pool.run(kTasks, [&](uint32_t, uint32_t worker) {
        ++done_by[worker];
        if (stalled.exchange(true)) {
            the_rest.count_down();
        } else {
            the_rest.wait();
        }
    });
    CHECK(std::ranges::max(done_by) == kTasks - 1);
}
