// Who may use the server. A web page can reach a loopback port through its visitor's browser, even
// under the page's own host name, so the headers that give such a request away are checked too.
#pragma once

#include "options.h"
#include "serve/http_server.h"

namespace cli::serve {

class Access {
public:
    // Throws if the options would open the server to other machines without a key.
    explicit Access(ServeOptions options);

    // Throws an ApiError unless the request may go on.
    void check(const HttpRequest& request) const;
    // The headers that let a page from an allowed origin read the response.
    Headers cors_headers(const HttpRequest& request) const;

private:
    bool is_our_host(const std::string& header) const;

    ServeOptions options_;
};

}  // namespace cli::serve
