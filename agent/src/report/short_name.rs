//! Names short enough to read. In C++ and Rust, the part that tells functions apart can come after
//! hundreds of characters of type arguments.

use std::borrow::Cow;

/// Names that are longer lose arguments.
const WIDTH: usize = 80;
/// Arguments that are nested deeper are never kept in a long name.
const DEEPEST_KEPT: usize = 1;

/// Replaces a long name's type arguments and parameters with `…`, the innermost first.
pub fn short_name(name: &str) -> Cow<'_, str> {
    if name.len() <= WIDTH {
        return name.into();
    }
    let fitting = collapsed(name, DEEPEST_KEPT).filter(|short| short.len() <= WIDTH);
    fitting.map_or_else(|| without_arguments(name), Cow::Owned)
}

/// The name without any type argument or parameter.
pub fn without_arguments(name: &str) -> Cow<'_, str> {
    collapsed(name, 0).map_or(name.into(), Cow::Owned)
}

/// Keeps `kept` levels of arguments. None if the brackets do not match.
fn collapsed(name: &str, kept: usize) -> Option<String> {
    let mut short = String::new();
    // For each open bracket, whether it holds arguments. Those of `<T as Trait>::f` are no such.
    let (mut open, mut depth) = (Vec::new(), 0);
    let mut operator_end = 0;
    for (at, c) in name.char_indices() {
        let (before, rest) = name.split_at(at);
        if before.ends_with("operator") {
            operator_end = at + operator_length(rest);
        }
        let was_shown = depth <= kept;
        match c {
            _ if at < operator_end => {}
            '>' if before.ends_with('-') => {}
            '<' | '(' | '[' => {
                let follows_name = before
                    .ends_with(|c: char| c.is_alphanumeric() || "_>]".contains(c))
                    || (at > 0 && at == operator_end)
                    || (c == '<' && (before.ends_with("::") || at == operator_end + 1));
                open.push(follows_name);
                depth += usize::from(follows_name);
            }
            '>' | ')' | ']' => depth -= usize::from(open.pop()?),
            _ => {}
        }
        if was_shown || depth <= kept {
            short.push(c);
        }
        if was_shown && depth > kept && !rest[1..].starts_with([')', '>', ']']) {
            short.push('…');
        }
    }
    open.is_empty().then_some(short)
}

/// How much of `text`, which follows the word `operator`, is the operator.
fn operator_length(text: &str) -> usize {
    let with_brackets =
        ["<=>", "<<=", ">>=", "->*", "<<", ">>", "<=", ">=", "->", "()", "[]", "<", ">"];
    let known = with_brackets.into_iter().find(|operator| text.starts_with(operator));
    known.map_or_else(|| text.bytes().take_while(|c| b"+-*/%^&|~!=,".contains(c)).count(), str::len)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_go_and_what_names_the_function_stays() {
        for (name, short) in [
            ("std::map<int, std::less<int> >::at(int const&) const", "std::map<…>::at(…) const"),
            ("std::less<T>::operator()(T, T)", "std::less<…>::operator()(…)"),
            ("std::operator< <char>(S<char>, int)", "std::operator< <…>(…)"),
            ("S<int>::operator<<(int)", "S<…>::operator<<(…)"),
            ("S<int>::operator==(S<int>)", "S<…>::operator==(…)"),
            ("(anonymous namespace)::f()", "(anonymous namespace)::f()"),
            (
                "<a::Map<I, F> as b::Iter>::fold::<fn(u8) -> u8>",
                "<a::Map<…> as b::Iter>::fold::<…>",
            ),
            ("main.(*Tree[go.shape.int]).Add", "main.(*Tree[…]).Add"),
            ("[truncated: depth]", "[truncated: depth]"),
            ("un<matched(é", "un<matched(é"),
        ] {
            assert_eq!(without_arguments(name), short);
        }
    }

    #[test]
    fn a_name_loses_no_more_than_it_must() {
        assert_eq!(short_name("f<a<b> >(int)"), "f<a<b> >(int)");
        let long = "x".repeat(WIDTH);
        assert_eq!(short_name(&format!("f<a<{long}> >(int)")), "f<a<…> >(int)");
        assert_eq!(short_name(&format!("f<{long}>(int)")), "f<…>(…)");
    }

    proptest::proptest! {
        #![proptest_config(crate::seeded(512))]
        #[test]
        fn shortening_twice_changes_nothing_more(name in r"(operator|é|f|::|[<>()\[\] -]){0,12}") {
            let once = without_arguments(&name);
            proptest::prop_assert_eq!(&without_arguments(&once), &once);
        }
    }
}
