//! Guesses at what a misspelt word was meant to be.

/// Longer words are not compared, since a comparison takes the product of the two lengths.
const LONGEST_WORD: usize = 128;

/// The candidate closest to `word`, if it is close enough to be a slip.
pub(super) fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    if word.len() > LONGEST_WORD {
        return None;
    }
    let fold = |text: &str| text.to_lowercase().replace('-', "_");
    let word = fold(word);
    let slack = |candidate: &str| (word.len().max(candidate.len()) * 2 / 5).max(1);
    candidates
        .into_iter()
        .filter(|candidate| candidate.len() <= LONGEST_WORD && candidate.len().abs_diff(word.len()) <= slack(candidate))
        .map(|candidate| (strsim::osa_distance(&word, &fold(candidate)), candidate))
        .filter(|(distance, candidate)| *distance <= slack(candidate))
        .min()
        .map(|(_, candidate)| candidate)
}
