// Never run: deeply inlined C++ to look addresses up in.
#include <algorithm>
#include <deque>
#include <functional>
#include <map>
#include <string>
#include <unordered_map>

namespace {
struct Word {
    std::string text;
    int count;
};
}

std::string commonest(const std::deque<std::string> &words, std::function<bool(int)> &is_common) {
    struct Local {
        __attribute__((noinline)) static int weight(const std::string &text) { return text.find('e'); }
    };
    std::unordered_map<std::string, int> counts;
    for (const auto &word : words) counts[word] += Local::weight(word);
    std::deque<Word> ranked;
    for (const auto &[text, count] : std::map(counts.begin(), counts.end())) ranked.push_back({text, count});
    std::stable_sort(ranked.begin(), ranked.end(), [](auto &a, auto &b) { return a.count > b.count; });
    is_common = [least = ranked.back().count](int count) { return count > least; };
    return ranked.front().text;
}
