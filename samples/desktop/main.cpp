// A chat window: sparkinfer-desktop [MODEL]
#include <QApplication>
#include <QFileDialog>

#include "chat_window.h"

namespace {

// A Hugging Face folder is chosen by its config.json.
QString chooseModel() {
    const QFileInfo file(QFileDialog::getOpenFileName(nullptr, QObject::tr("Choose a model"), {},
                                                      QObject::tr("Models (*.gguf config.json)")));
    return file.fileName() == "config.json" ? file.path() : file.filePath();
}

}  // namespace

int main(int argc, char** argv) {
    const QApplication application(argc, argv);
    const QStringList arguments = QApplication::arguments();
    if (arguments.size() > 2) {
        qWarning("usage: sparkinfer-desktop [MODEL]");
        return 2;
    }
    const QString path = arguments.size() == 2 ? arguments[1] : chooseModel();
    if (path.isEmpty()) return 0;
    ChatWindow window(path);
    window.show();
    return QApplication::exec();
}
