# Completion of shardc for bash. It reads the commands, options and choices from the program's help.

_shardc_offer() {
    mapfile -t COMPREPLY < <(compgen -W "$1" -- "$2")
}

_shardc() {
    local shardc=${1/#\~\//$HOME/} word=$2 option=$3 help value
    COMPREPLY=()
    if ((COMP_CWORD == 1)); then
        _shardc_offer "$("$shardc" --help | sed -nE 's/^  ([a-z-]+) .*/\1/p') --help --version" "$word"
        return
    fi
    help=$("$shardc" "${COMP_WORDS[1]}" --help 2>/dev/null) || return 0
    # bash cuts --device=cpu into three words.
    [[ $option == = ]] && option=${COMP_WORDS[COMP_CWORD - 2]}
    value=$(option=$option awk -F '[ ]' '$3 == ENVIRON["option"] && /^  -/ { print $4; exit }' <<<"$help")
    if [[ -z $value && $word == -* ]]; then
        _shardc_offer "$(awk '/^  -/ { print $1 }' <<<"$help") --help" "$word"
    elif [[ $value == *'|'* && $value != *[[:upper:]]* ]]; then
        _shardc_offer "${value//|/ }" "$word"
    fi
}

# Where nothing is offered, bash completes file names.
complete -o default -F _shardc shardc
