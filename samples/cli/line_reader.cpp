#include "line_reader.h"

#include <histedit.h>
#include <langinfo.h>
#include <unistd.h>

#include <cctype>
#include <clocale>
#include <iostream>

#include "console.h"
#include "files.h"
#include "interrupt.h"
#include "library.h"

namespace cli {
namespace {

void drop_line_end(std::string& line) {
    if (line.ends_with('\n')) line.pop_back();
    if (line.ends_with('\r')) line.pop_back();
}

// libedit drops what the locale cannot spell, and containers often set no locale.
void use_utf8_locale() {
    std::setlocale(LC_CTYPE, "");
    if (std::string_view(nl_langinfo(CODESET)) != "UTF-8") std::setlocale(LC_CTYPE, "C.UTF-8");
}

// While one lives, the terminal puts marks around pasted text.
class PasteMarks {
public:
    PasteMarks() { send("\033[?2004h"); }
    ~PasteMarks() { send("\033[?2004l"); }
    PasteMarks(const PasteMarks&) = delete;
    PasteMarks& operator=(const PasteMarks&) = delete;

private:
    static void send(const char* command) {
        if (stderr_is_terminal()) std::cerr << command;
    }
};

// Runs at the opening mark. The text goes into the line, so none of its line ends sends it.
unsigned char insert_paste(EditLine* line, wint_t /*key*/) {
    constexpr std::wstring_view kClosingMark = L"\033[201~";
    std::wstring text;
    wchar_t half_of_pair = 0;  // CR and LF, in either order, are one line end
    for (wchar_t key = 0; !text.ends_with(kClosingMark);) {
        if (el_wgetc(line, &key) != 1) return CC_ERROR;
        const bool ends_line = key == '\r' || key == '\n';
        if (std::exchange(half_of_pair, 0) == key || key == 0) continue;
        if (ends_line) half_of_pair = key == '\r' ? '\n' : '\r';
        text += ends_line ? L'\n' : key;
    }
    text.resize(text.size() - kClosingMark.size());
    el_winsertstr(line, text.c_str());
    return CC_REFRESH;
}

}  // namespace

class LineReader::Editor {
public:
    Editor() {
        use_utf8_locale();
        // The prompt and the echo are not results, so they go to standard error.
        line_.reset(el_init("sparkinfer", stdin, stderr, stderr));
        if (!line_ || !history_) throw std::bad_alloc();
        HistEvent event;
        history(history_.get(), &event, H_SETSIZE, 1000);
        history(history_.get(), &event, H_SETUNIQUE, 1);
        el_set(line_.get(), EL_HIST, history, history_.get());
        el_set(line_.get(), EL_EDITOR, "emacs");
        el_set(line_.get(), EL_SIGNAL, 1);
        el_set(line_.get(), EL_CLIENTDATA, this);
        el_set(line_.get(), EL_PROMPT, prompt);
        el_set(line_.get(), EL_BIND, "^W", "ed-delete-prev-word", nullptr);
        el_set(line_.get(), EL_BIND, "^I", "ed-insert", nullptr);
        el_set(line_.get(), EL_BIND, "\\e[3~", "ed-delete-next-char", nullptr);
        el_wset(line_.get(), EL_ADDFN, L"insert-paste", L"Insert pasted text", insert_paste);
        el_set(line_.get(), EL_BIND, "\\e[200~", "insert-paste", nullptr);
        el_source(line_.get(), nullptr);
    }

    // The editor takes it as keystrokes, so control characters come after Ctrl-V.
    void type(const std::string& text) {
        std::string keys;
        for (const char character : text) {
            if (std::iscntrl(static_cast<unsigned char>(character)) != 0) keys += '\x16';
            keys += character;
        }
        el_push(line_.get(), keys.c_str());
    }

    std::optional<std::string> read() {
        const PasteMarks marks;
        std::string message;
        for (continued_ = false;; continued_ = true) {
            int count = 0;
            interrupts_.take();
            const char* typed = el_gets(line_.get(), &count);
            if (!typed) {
                std::cerr << "\n";
                return interrupts_.take() ? std::optional<std::string>("") : std::nullopt;
            }
            std::string line = typed;
            drop_line_end(line);
            HistEvent event;
            if (!line.empty()) history(history_.get(), &event, H_ENTER, line.c_str());
            message += line;
            if (!line.ends_with('\\')) return message;
            message.back() = '\n';
        }
    }

private:
    static const char* prompt(EditLine* line) {
        void* self = nullptr;
        el_get(line, EL_CLIENTDATA, &self);
        return static_cast<Editor*>(self)->continued_ ? ". " : "> ";
    }

    // Lives as long as the editor, so that a Ctrl-C just after a reply does not end the chat.
    InterruptCatcher interrupts_;
    std::unique_ptr<History, decltype(&history_end)> history_{history_init(), history_end};
    std::unique_ptr<EditLine, decltype(&el_end)> line_{nullptr, el_end};
    bool continued_ = false;
};

LineReader::LineReader() : editor_(isatty(STDIN_FILENO) ? std::make_unique<Editor>() : nullptr) {}

LineReader::~LineReader() = default;

std::optional<std::string> LineReader::read(const std::string& draft) {
    if (editor_ && !draft.empty()) editor_->type(draft);
    if (editor_) return editor_->read();
    std::string line;
    if (!std::getline(std::cin, line)) return std::nullopt;
    if (line.starts_with(kByteOrderMark)) line.erase(0, kByteOrderMark.size());
    drop_line_end(line);
    return line;
}

}  // namespace cli
