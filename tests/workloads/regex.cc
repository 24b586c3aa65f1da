// Only compiled, as several seconds of work for g++.
#include <regex>

template <typename Text> bool mentions(const Text &text, const Text &pattern) {
    using Pattern = std::basic_regex<typename Text::value_type>;
    return std::regex_search(std::regex_replace(text, Pattern(pattern), text), Pattern(pattern));
}

template bool mentions(const std::string &, const std::string &);
template bool mentions(const std::wstring &, const std::wstring &);
